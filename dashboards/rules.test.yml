rule_files: [recording.rules.yml, alerts.rules.yml]
evaluation_interval: 30s

tests:
  - name: each warning alerts from its first sample, resolves, and no note does but that of a write
    interval: 30s
    input_series:
      - series: retryscope_findings_active{instance="a", kind="metastable_risk", severity="warning", service="web", target="db"}
        values: _ _ 1x9 stale
      - series: retryscope_findings_active{instance="a", kind="storm", severity="warning", service="web", target="db"}
        values: _ _ 1x9 stale
      - series: retryscope_findings_active{instance="a", kind="nested_retries", severity="warning", service="web", target="db"}
        values: _ _ 1x9 stale
      - series: retryscope_findings_active{instance="a", kind="herd", severity="warning", service="web", target="db"}
        values: _ _ 1x9 stale
      - series: retryscope_findings_active{instance="a", kind="tight_loop", severity="warning", service="web", target="db"}
        values: _ _ 1x9 stale
      - series: retryscope_findings_active{instance="a", kind="unbounded", severity="warning", service="web", target="db"}
        values: _ _ 1x9 stale
      - series: retryscope_findings_active{instance="a", kind="permanent_error", severity="warning", service="web", target="db"}
        values: _ _ 1x9 stale
      - series: retryscope_findings_active{instance="a", kind="leak", severity="warning", service="web", target="db"}
        values: _ _ 1x9 stale
      - series: retryscope_findings_active{instance="a", kind="crash_after_retry", severity="warning", service="web", target="db"}
        values: _ _ 1x9 stale
      - series: retryscope_findings_active{instance="a", kind="ignores_retry_after", severity="warning", service="web", target="db"}
        values: _ _ 1x9 stale
      - series: retryscope_findings_active{instance="a", kind="poison_message", severity="warning", service="web", target="db"}
        values: _ _ 1x9 stale
      - series: retryscope_findings_active{instance="a", kind="changed_body", severity="warning", service="web", target="db"}
        values: _ _ 1x9 stale
      - series: retryscope_findings_active{instance="a", kind="unsafe_retry", severity="info", service="web", target="db"}
        values: _ _ 1x9 stale
      - series: retryscope_findings_active{instance="a", kind="unbounded", severity="info", service="sync", target="db"}
        values: 1x20
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 30s, exp_samples: []}
      - {expr: count(ALERTS), eval_time: 7m, exp_samples: []}
    alert_rule_test:
      - alertname: RetryscopeMetastableRisk
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: a, kind: metastable_risk, severity: warning, service: web, target: db}
            exp_annotations:
              summary: Retries may be all that keeps db down
              description: "Pause retries or shed load to recover, then cap retries with a budget. For the evidence, run `retryscope findings --kind metastable_risk` on a."
              runbook: docs/findings.md#metastable_risk
      - alertname: RetryscopeStorm
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: a, kind: storm, severity: warning, service: web, target: db}
            exp_annotations:
              summary: Retries, mostly from web, are over budget on db
              description: "Cap retries with a budget that all of a client's calls share. For the evidence, run `retryscope findings --kind storm` on a."
              runbook: docs/findings.md#storm
      - alertname: RetryscopeNestedRetries
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: a, kind: nested_retries, severity: warning, service: web, target: db}
            exp_annotations:
              summary: Layers of retries multiply the attempts of web on db
              description: "Retry in one layer only. For the evidence, run `retryscope findings --kind nested_retries` on a."
              runbook: docs/findings.md#nested_retries
      - alertname: RetryscopeHerd
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: a, kind: herd, severity: warning, service: web, target: db}
            exp_annotations:
              summary: Loops of web hit db in lock-step
              description: "Add jitter to the waits. For the evidence, run `retryscope findings --kind herd` on a."
              runbook: docs/findings.md#herd
      - alertname: RetryscopeTightLoop
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: a, kind: tight_loop, severity: warning, service: web, target: db}
            exp_annotations:
              summary: web retries db in a tight loop
              description: "Wait between attempts, with exponential backoff and jitter. For the evidence, run `retryscope findings --kind tight_loop` on a."
              runbook: docs/findings.md#tight_loop
      - alertname: RetryscopeUnbounded
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: a, kind: unbounded, severity: warning, service: web, target: db}
            exp_annotations:
              summary: web retries db with no cap observed
              description: "Cap the attempts or set a deadline. For the evidence, run `retryscope findings --kind unbounded` on a."
              runbook: docs/findings.md#unbounded
      - alertname: RetryscopePermanentError
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: a, kind: permanent_error, severity: warning, service: web, target: db}
            exp_annotations:
              summary: web retries an error of db that waiting does not heal
              description: "Fail at once on this error. For the evidence, run `retryscope findings --kind permanent_error` on a."
              runbook: docs/findings.md#permanent_error
      - alertname: RetryscopePoisonMessage
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: a, kind: poison_message, severity: warning, service: web, target: db}
            exp_annotations:
              summary: web gets one message from db again and again
              description: "Limit the message's deliveries, and give its queue a dead-letter queue. For the evidence, run `retryscope findings --kind poison_message` on a."
              runbook: docs/findings.md#poison_message
      - alertname: RetryscopeChangedBody
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: a, kind: changed_body, severity: warning, service: web, target: db}
            exp_annotations:
              summary: web retries a request to db without its body
              description: "Rewind the stream before each attempt, and check what the peer has stored. For the evidence, run `retryscope findings --kind changed_body` on a."
              runbook: docs/findings.md#changed_body
      - alertname: RetryscopeUnsafeRetry
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: a, kind: unsafe_retry, severity: info, service: web, target: db}
            exp_annotations:
              summary: web may have made a write to db twice
              description: "Send the same idempotency key with each attempt. For the evidence, run `retryscope findings --kind unsafe_retry` on a."
              runbook: docs/findings.md#unsafe_retry
      - alertname: RetryscopeLeak
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: a, kind: leak, severity: warning, service: web, target: db}
            exp_annotations:
              summary: web leaves a descriptor open each time that it retries db
              description: "Close what a failed attempt has opened. For the evidence, run `retryscope findings --kind leak` on a."
              runbook: docs/findings.md#leak
      - alertname: RetryscopeCrashAfterRetry
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: a, kind: crash_after_retry, severity: warning, service: web, target: db}
            exp_annotations:
              summary: web crashed right after retrying db
              description: "Look at the code that follows the retries. For the evidence, run `retryscope findings --kind crash_after_retry` on a."
              runbook: docs/findings.md#crash_after_retry
      - alertname: RetryscopeIgnoresRetryAfter
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: a, kind: ignores_retry_after, severity: warning, service: web, target: db}
            exp_annotations:
              summary: web retries db sooner than Retry-After allows
              description: "Wait as long as the server asks. For the evidence, run `retryscope findings --kind ignores_retry_after` on a."
              runbook: docs/findings.md#ignores_retry_after

  - name: hosts that are each under budget add up, but only on a target that they share
    interval: 30s
    input_series:
      - {series: 'retryscope_attempts_total{instance="a", service="web", target="10.0.0.9:80"}', values: 0+420x10}
      - {series: 'retryscope_retries_total{instance="a", service="web", target="10.0.0.9:80"}', values: 0+270x10}
      - {series: 'retryscope_attempts_total{instance="b", service="web", target="10.0.0.9:80"}', values: 0+420x10}
      - {series: 'retryscope_retries_total{instance="b", service="web", target="10.0.0.9:80"}', values: 0+270x10}
      - {series: 'retryscope_attempts_total{instance="a", service="web", target="127.0.0.1:80"}', values: 0+420x10}
      - {series: 'retryscope_retries_total{instance="a", service="web", target="127.0.0.1:80"}', values: 0+270x10}
      - {series: 'retryscope_attempts_total{instance="b", service="web", target="127.0.0.1:80"}', values: 0+420x10}
      - {series: 'retryscope_retries_total{instance="b", service="web", target="127.0.0.1:80"}', values: 0+270x10}
      - {series: 'retryscope_attempts_total{instance="a", service="web", target="[::1]:80"}', values: 0+420x10}
      - {series: 'retryscope_retries_total{instance="a", service="web", target="[::1]:80"}', values: 0+270x10}
      - {series: 'retryscope_attempts_total{instance="b", service="web", target="[::1]:80"}', values: 0+420x10}
      - {series: 'retryscope_retries_total{instance="b", service="web", target="[::1]:80"}', values: 0+270x10}
      - {series: 'retryscope_attempts_total{instance="a", service="web", target="169.254.0.9:80"}', values: 0+420x10}
      - {series: 'retryscope_retries_total{instance="a", service="web", target="169.254.0.9:80"}', values: 0+270x10}
      - {series: 'retryscope_attempts_total{instance="b", service="web", target="169.254.0.9:80"}', values: 0+420x10}
      - {series: 'retryscope_retries_total{instance="b", service="web", target="169.254.0.9:80"}', values: 0+270x10}
      - {series: 'retryscope_attempts_total{instance="a", service="web", target="unix:/run/db.sock"}', values: 0+420x10}
      - {series: 'retryscope_retries_total{instance="a", service="web", target="unix:/run/db.sock"}', values: 0+270x10}
      - {series: 'retryscope_attempts_total{instance="b", service="web", target="unix:/run/db.sock"}', values: 0+420x10}
      - {series: 'retryscope_retries_total{instance="b", service="web", target="unix:/run/db.sock"}', values: 0+270x10}
      - {series: 'retryscope_attempts_total{instance="a", service="web", target="/run/app.lock"}', values: 0+420x10}
      - {series: 'retryscope_retries_total{instance="a", service="web", target="/run/app.lock"}', values: 0+270x10}
      - {series: 'retryscope_attempts_total{instance="b", service="web", target="/run/app.lock"}', values: 0+420x10}
      - {series: 'retryscope_retries_total{instance="b", service="web", target="/run/app.lock"}', values: 0+270x10}
      - {series: 'retryscope_attempts_total{instance="a", service="web", target="local:sidecar"}', values: 0+420x10}
      - {series: 'retryscope_retries_total{instance="a", service="web", target="local:sidecar"}', values: 0+270x10}
      - {series: 'retryscope_attempts_total{instance="b", service="web", target="local:sidecar"}', values: 0+420x10}
      - {series: 'retryscope_retries_total{instance="b", service="web", target="local:sidecar"}', values: 0+270x10}
      - {series: 'retryscope_attempts_total{instance="a", service="web", target="other"}', values: 0+420x10}
      - {series: 'retryscope_retries_total{instance="a", service="web", target="other"}', values: 0+270x10}
      - {series: 'retryscope_attempts_total{instance="b", service="web", target="other"}', values: 0+420x10}
      - {series: 'retryscope_retries_total{instance="b", service="web", target="other"}', values: 0+270x10}
      # Busy and within its budget, and one host alone.
      - {series: 'retryscope_attempts_total{instance="a", service="web", target="10.0.0.8:80"}', values: 0+3300x10}
      - {series: 'retryscope_retries_total{instance="a", service="web", target="10.0.0.8:80"}', values: 0+300x10}
      - {series: 'retryscope_attempts_total{instance="b", service="web", target="10.0.0.8:80"}', values: 0+3300x10}
      - {series: 'retryscope_retries_total{instance="b", service="web", target="10.0.0.8:80"}', values: 0+300x10}
      - {series: 'retryscope_attempts_total{instance="a", service="web", target="10.0.0.7:80"}', values: 0+9000x10}
      - {series: 'retryscope_retries_total{instance="a", service="web", target="10.0.0.7:80"}', values: 0+9000x10}
    alert_rule_test:
      - alertname: RetryscopeFleetStorm
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, target: "10.0.0.9:80"}
            exp_annotations:
              summary: Retries from several hosts add up to a storm on 10.0.0.9:80
              description: Together they use 1.5 times the retry budget. Cap retries with a budget.
              runbook: docs/metrics.md#fleet-storms

  - name: a daemon that is dead, blind, losing events or forgetful is told of, under any job name
    interval: 30s
    input_series:
      - {series: 'up{job="retryscope", instance="never-started"}', values: 0x30}
      - {series: 'up{job="agents", instance="died"}', values: 1 1 0x28}
      - {series: 'retryscope_history_up{job="agents", instance="died"}', values: 1 1 stale}
      - {series: 'up{job="node", instance="not-ours"}', values: 0x30}
      - {series: 'retryscope_probe_up{instance="blind", probe="sockets"}', values: 0x30}
      - {series: 'retryscope_probe_up{instance="well", probe="sockets"}', values: 1x30}
      - {series: 'retryscope_lost_events_total{instance="losing"}', values: 0x20 7x10}
      - {series: 'retryscope_lost_events_total{instance="well"}', values: 7x30}
      - {series: 'retryscope_history_up{instance="full"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="RetryscopeDown", instance="never-started"}', value: 1}
          - {labels: '{alertname="RetryscopeDown", instance="died"}', value: 1}
          - {labels: '{alertname="RetryscopeProbeDown", instance="blind"}', value: 1}
          - {labels: '{alertname="RetryscopeLosingEvents", instance="losing"}', value: 1}
          - {labels: '{alertname="RetryscopeHistoryDown", instance="full"}', value: 1}

  - name: an incident's alert stands alone, and assumed evidence raises none
    interval: 30s
    input_series:
      - series: retryscope_incidents_active{instance="a", incident="6b", severity="warning", service="stock", target="10.0.0.9:80"}
        values: 1x4
      - series: retryscope_incident_info{instance="a", incident="6b", error="HTTP 503", operation="GET /items/*", amplification="18×", layer="web", line="ask (web.py:7)"}
        values: 1x4
      - series: retryscope_incidents_active{instance="a", incident="6c", severity="info", service="db", target="10.0.0.8:80"}
        values: 1x4
      - {series: 'retryscope_findings_active{instance="a", kind="storm", severity="critical", service="web", target="db"}', values: 1x4}
      - {series: 'retryscope_findings_assumed{instance="a", kind="storm", severity="critical", service="web", target="db"}', values: 1x4}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 1m, exp_samples: [{labels: "{}", value: 1}]}
    alert_rule_test:
      - alertname: RetryscopeIncident
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: a, incident: 6b, severity: warning, service: stock, target: "10.0.0.9:80"}
            exp_annotations:
              summary: "stock (10.0.0.9:80) is at the root of bad retries: HTTP 503 on GET /items/*, amplified 18×"
              description: The worst layer is web, at ask (web.py:7). For the path and the timeline, run `retryscope incidents 6b` on a.
              runbook: docs/incidents.md#one-incident

  - name: a fleet storm fires without a gap when hosts are scraped once a minute
    interval: 1m
    input_series:
      - {series: 'retryscope_attempts_total{instance="a", service="web", target="10.0.0.9:80"}', values: 0+840x10}
      - {series: 'retryscope_retries_total{instance="a", service="web", target="10.0.0.9:80"}', values: 0+540x10}
      - {series: 'retryscope_attempts_total{instance="b", service="web", target="10.0.0.9:80"}', values: 0+840x10}
      - {series: 'retryscope_retries_total{instance="b", service="web", target="10.0.0.9:80"}', values: 0+540x10}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertname="RetryscopeFleetStorm"}[299s]) == bool 10', eval_time: 8m, exp_samples: [{labels: '{alertname="RetryscopeFleetStorm", alertstate="firing", severity="warning", target="10.0.0.9:80"}', value: 1}]}
