# Sums over hosts. Loopback, link-local, Unix and file targets mean something else on each host, so they are left out,
# as is "other". At a scrape interval of 1 m, 90 s often hold only one sample, and the last two are then used.
groups:
  - name: retryscope-fleet-rates
    rules:
      - record: instance_target:retryscope_attempts:rate90s
        expr: |
          sum by (instance, target) (rate(retryscope_attempts_total{
            target!~`other|(127|0|169\.254)\.[0-9.]+:[0-9]+|\[(::1?|fe[89ab].:.*)\].*|(/|…|unix:|fd:|fn:|syscall:|local:).*`
          }[90s]) or irate(retryscope_attempts_total{
            target!~`other|(127|0|169\.254)\.[0-9.]+:[0-9]+|\[(::1?|fe[89ab].:.*)\].*|(/|…|unix:|fd:|fn:|syscall:|local:).*`
          }[150s]))
      - record: instance_target:retryscope_retries:rate90s
        expr: |
          sum by (instance, target) (rate(retryscope_retries_total[90s]) or irate(retryscope_retries_total[150s]))
          and instance_target:retryscope_attempts:rate90s
      - record: target:retryscope_attempts:rate90s
        expr: sum by (target) (instance_target:retryscope_attempts:rate90s)
      - record: target:retryscope_retries:rate90s
        expr: sum by (target) (instance_target:retryscope_retries:rate90s)
      - record: target:retryscope_first_attempts:rate90s
        expr: clamp_min(target:retryscope_attempts:rate90s - target:retryscope_retries:rate90s, 0)
      - record: target:retryscope_amplification:ratio90s
        expr: clamp_min(target:retryscope_attempts:rate90s / clamp_min(target:retryscope_first_attempts:rate90s, 1), 1)
      # The budget is the daemon's default: 20% of first attempts, plus 10 a second.
      - record: target:retryscope_budget_used:ratio90s
        expr: target:retryscope_retries:rate90s / (0.2 * target:retryscope_first_attempts:rate90s + 10)
