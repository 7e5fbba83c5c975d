# An example in which one outage is one notification, however many hosts and services it touches.
route:
  receiver: team
  group_by: [target]
  group_wait: 1m
  group_interval: 5m
  repeat_interval: 12h
  routes:
    # The daemon's own health has no target.
    - matchers: ['target=""']
      group_by: [alertname]
    # A note should wake nobody.
    - matchers: ['severity="info"']
      receiver: tickets

inhibit_rules:
  # Every warning on a host is part of one of its incidents.
  - source_matchers: [alertname="RetryscopeIncident"]
    target_matchers: ['alertname!="RetryscopeIncident"', 'kind!=""', 'severity!="info"']
    equal: [instance]
  # Without incidents, each target is told of by its worst news. Loopback and file targets are one target only on one host.
  - source_matchers: [alertname="RetryscopeMetastableRisk"]
    target_matchers: ['alertname=~"Retryscope(Storm|Herd|Unbounded)"']
    equal: [instance, target]
  - source_matchers: [alertname="RetryscopeFleetStorm"]
    target_matchers: ['alertname=~"Retryscope(Storm|Herd|Unbounded)"', severity="warning"]
    equal: [target]
  - source_matchers: ['alertname=~"Retryscope(Storm|TightLoop)"']
    target_matchers: [alertname="RetryscopeUnbounded"]
    equal: [instance, service, target]

receivers:
  - name: team
    webhook_configs:
      - url: http://127.0.0.1:5001/
        send_resolved: true
  - name: tickets
    webhook_configs:
      - url: http://127.0.0.1:5002/
