# Load these with recording.rules.yml. `runbook` names a section of retryscope's manual.
groups:
  # The daemon has already waited to be sure, and holds each finding for five minutes, so these need no `for`.
  # Each alert takes its severity, warning or critical, from the finding. None is raised on evidence that is only assumed.
  - name: retryscope-findings
    rules:
      # This is the one to page on. The others tell of its findings one by one.
      - alert: RetryscopeIncident
        expr: retryscope_incidents_active{severity!="info"} > 0
        annotations:
          summary: >-
            {{ $labels.service }} ({{ $labels.target }}) is at the root of bad retries
            {{- range printf "retryscope_incident_info{instance=%q, incident=%q}" $labels.instance $labels.incident | query }}:
            {{ .Labels.error }} on {{ .Labels.operation }}, amplified {{ .Labels.amplification }}{{ end }}
          description: >-
            {{ range printf "retryscope_incident_info{instance=%q, incident=%q}" $labels.instance $labels.incident | query }}The
            worst layer is {{ .Labels.layer }}, at {{ .Labels.line }}. {{ end }}For the path and the timeline,
            run `retryscope incidents {{ $labels.incident }}` on {{ $labels.instance }}.
          runbook: docs/incidents.md#one-incident
      - alert: RetryscopeMetastableRisk
        expr: retryscope_findings_active{kind="metastable_risk", severity!="info"} unless retryscope_findings_active == retryscope_findings_assumed
        annotations:
          summary: "Retries may be all that keeps {{ $labels.target }} down"
          description: "Pause retries or shed load to recover, then cap retries with a budget. For the evidence, run `retryscope findings --kind metastable_risk` on {{ $labels.instance }}."
          runbook: docs/findings.md#metastable_risk
      - alert: RetryscopeStorm
        expr: retryscope_findings_active{kind="storm", severity!="info"} unless retryscope_findings_active == retryscope_findings_assumed
        annotations:
          summary: "Retries, mostly from {{ $labels.service }}, are over budget on {{ $labels.target }}"
          description: "Cap retries with a budget that all of a client's calls share. For the evidence, run `retryscope findings --kind storm` on {{ $labels.instance }}."
          runbook: docs/findings.md#storm
      - alert: RetryscopeNestedRetries
        expr: retryscope_findings_active{kind="nested_retries", severity!="info"} unless retryscope_findings_active == retryscope_findings_assumed
        annotations:
          summary: "Layers of retries multiply the attempts of {{ $labels.service }} on {{ $labels.target }}"
          description: "Retry in one layer only. For the evidence, run `retryscope findings --kind nested_retries` on {{ $labels.instance }}."
          runbook: docs/findings.md#nested_retries
      - alert: RetryscopeHerd
        expr: retryscope_findings_active{kind="herd", severity!="info"} unless retryscope_findings_active == retryscope_findings_assumed
        annotations:
          summary: "Loops of {{ $labels.service }} hit {{ $labels.target }} in lock-step"
          description: "Add jitter to the waits. For the evidence, run `retryscope findings --kind herd` on {{ $labels.instance }}."
          runbook: docs/findings.md#herd
      - alert: RetryscopeTightLoop
        expr: retryscope_findings_active{kind="tight_loop", severity!="info"} unless retryscope_findings_active == retryscope_findings_assumed
        annotations:
          summary: "{{ $labels.service }} retries {{ $labels.target }} in a tight loop"
          description: "Wait between attempts, with exponential backoff and jitter. For the evidence, run `retryscope findings --kind tight_loop` on {{ $labels.instance }}."
          runbook: docs/findings.md#tight_loop
      - alert: RetryscopeUnbounded
        expr: retryscope_findings_active{kind="unbounded", severity!="info"} unless retryscope_findings_active == retryscope_findings_assumed
        annotations:
          summary: "{{ $labels.service }} retries {{ $labels.target }} with no cap observed"
          description: "Cap the attempts or set a deadline. For the evidence, run `retryscope findings --kind unbounded` on {{ $labels.instance }}."
          runbook: docs/findings.md#unbounded
      - alert: RetryscopePermanentError
        expr: retryscope_findings_active{kind="permanent_error", severity!="info"} unless retryscope_findings_active == retryscope_findings_assumed
        annotations:
          summary: "{{ $labels.service }} retries an error of {{ $labels.target }} that waiting does not heal"
          description: "Fail at once on this error. For the evidence, run `retryscope findings --kind permanent_error` on {{ $labels.instance }}."
          runbook: docs/findings.md#permanent_error
      - alert: RetryscopeLeak
        expr: retryscope_findings_active{kind="leak", severity!="info"} unless retryscope_findings_active == retryscope_findings_assumed
        annotations:
          summary: "{{ $labels.service }} leaves a descriptor open each time that it retries {{ $labels.target }}"
          description: "Close what a failed attempt has opened. For the evidence, run `retryscope findings --kind leak` on {{ $labels.instance }}."
          runbook: docs/findings.md#leak
      - alert: RetryscopeCrashAfterRetry
        expr: retryscope_findings_active{kind="crash_after_retry", severity!="info"} unless retryscope_findings_active == retryscope_findings_assumed
        annotations:
          summary: "{{ $labels.service }} crashed right after retrying {{ $labels.target }}"
          description: "Look at the code that follows the retries. For the evidence, run `retryscope findings --kind crash_after_retry` on {{ $labels.instance }}."
          runbook: docs/findings.md#crash_after_retry
      - alert: RetryscopeIgnoresRetryAfter
        expr: retryscope_findings_active{kind="ignores_retry_after", severity!="info"} unless retryscope_findings_active == retryscope_findings_assumed
        annotations:
          summary: "{{ $labels.service }} retries {{ $labels.target }} sooner than Retry-After allows"
          description: "Wait as long as the server asks. For the evidence, run `retryscope findings --kind ignores_retry_after` on {{ $labels.instance }}."
          runbook: docs/findings.md#ignores_retry_after
      - alert: RetryscopePoisonMessage
        expr: retryscope_findings_active{kind="poison_message", severity!="info"} unless retryscope_findings_active == retryscope_findings_assumed
        annotations:
          summary: "{{ $labels.service }} gets one message from {{ $labels.target }} again and again"
          description: "Limit the message's deliveries, and give its queue a dead-letter queue. For the evidence, run `retryscope findings --kind poison_message` on {{ $labels.instance }}."
          runbook: docs/findings.md#poison_message
      - alert: RetryscopeChangedBody
        expr: retryscope_findings_active{kind="changed_body", severity!="info"} unless retryscope_findings_active == retryscope_findings_assumed
        annotations:
          summary: "{{ $labels.service }} retries a request to {{ $labels.target }} without its body"
          description: "Rewind the stream before each attempt, and check what the peer has stored. For the evidence, run `retryscope findings --kind changed_body` on {{ $labels.instance }}."
          runbook: docs/findings.md#changed_body
      # This finding is a note, so its alert has the severity `info`, for a ticket and not for a pager.
      - alert: RetryscopeUnsafeRetry
        expr: retryscope_findings_active{kind="unsafe_retry"} unless retryscope_findings_active == retryscope_findings_assumed
        annotations:
          summary: "{{ $labels.service }} may have made a write to {{ $labels.target }} twice"
          description: "Send the same idempotency key with each attempt. For the evidence, run `retryscope findings --kind unsafe_retry` on {{ $labels.instance }}."
          runbook: docs/findings.md#unsafe_retry

  - name: retryscope-fleet
    rules:
      # One host's retries are that host's own finding.
      - alert: RetryscopeFleetStorm
        expr: |
          target:retryscope_budget_used:ratio90s > 1
          and count by (target) (instance_target:retryscope_retries:rate90s > 0.1) >= 2
        labels: {severity: warning}
        annotations:
          summary: "Retries from several hosts add up to a storm on {{ $labels.target }}"
          description: 'Together they use {{ $value | printf "%.1f" }} times the retry budget. Cap retries with a budget.'
          runbook: docs/metrics.md#fleet-storms

  - name: retryscope-health
    rules:
      - alert: RetryscopeDown
        expr: |
          up{job="retryscope"} == 0
          or (up == 0 and on (job, instance) last_over_time(retryscope_history_up[1d]))
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "retryscope on {{ $labels.instance }} cannot be scraped"
          description: Retry bugs there go unseen. Check that the daemon runs, and read its log.
          runbook: docs/metrics.md#health
      - alert: RetryscopeProbeDown
        expr: retryscope_probe_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.probe }} probe on {{ $labels.instance }} sees nothing"
          description: The daemon's /healthz says why.
          runbook: docs/metrics.md#health
      - alert: RetryscopeLosingEvents
        expr: increase(retryscope_lost_events_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "retryscope on {{ $labels.instance }} is losing events"
          description: Its counts may be low. Check that the daemon gets enough CPU.
          runbook: docs/metrics.md#health
      - alert: RetryscopeHistoryDown
        expr: retryscope_history_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "retryscope on {{ $labels.instance }} cannot store findings"
          description: Its disk may be full. Its log says why.
          runbook: docs/daemon.md#history
