# promtool test rules dashboards/rules_test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: an overfull replica fires; a set that resizes, or replicas that only add up to full, do not
    interval: 1m
    input_series:
      - series: bloomgate_filter_saturation_ratio{job="gate", instance="a", set="users"}
        values: 1.5x60
      - series: bloomgate_filter_saturation_ratio{job="gate", instance="b", set="users"}
        values: 0.8x60
      - series: bloomgate_filter_saturation_ratio{job="gate", instance="a", set="resized"}
        values: 1.01x5 0.8x54
      - series: bloomgate_filter_saturation_ratio{job="gate", instance="b", set="resized"}
        values: 0.8x60
    alert_rule_test:
      - { alertname: BloomgateFilterSaturated, eval_time: 10m, exp_alerts: [] }
      - alertname: BloomgateFilterSaturated
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: gate, set: users, severity: warning }
            exp_annotations:
              summary: Set users holds more keys than its filter is sized for.
              runbook: docs/runbooks.md#bloomgatefiltersaturated

  - name: a high rate fires; a rate on target, a few false positives and an idle set do not
    interval: 1m
    input_series:
      - series: bloomgate_filter_false_positives_total{job="gate", instance="a", set="users"}
        values: 0+10x60
      - series: bloomgate_filter_negatives_total{job="gate", instance="a", set="users"}
        values: 0+990x60
      - series: bloomgate_filter_target_false_positive_ratio{job="gate", instance="a", set="users"}
        values: 0.001x60
      - series: bloomgate_filter_false_positives_total{job="gate", instance="b", set="users"}
        values: 0+10x60
      - series: bloomgate_filter_negatives_total{job="gate", instance="b", set="users"}
        values: 0+990x60
      - series: bloomgate_filter_target_false_positive_ratio{job="gate", instance="b", set="users"}
        values: 0.001x60
      - series: bloomgate_filter_false_positives_total{job="gate", instance="a", set="on_target"}
        values: 0+10x60
      - series: bloomgate_filter_negatives_total{job="gate", instance="a", set="on_target"}
        values: 0+9990x60
      - series: bloomgate_filter_target_false_positive_ratio{job="gate", instance="a", set="on_target"}
        values: 0.001x60
      - series: bloomgate_filter_false_positives_total{job="gate", instance="a", set="quiet"}
        values: 0 1x59
      - series: bloomgate_filter_negatives_total{job="gate", instance="a", set="quiet"}
        values: 0+1x60
      - series: bloomgate_filter_target_false_positive_ratio{job="gate", instance="a", set="quiet"}
        values: 0.001x60
      - series: bloomgate_filter_false_positives_total{job="gate", instance="a", set="idle"}
        values: 0x60
      - series: bloomgate_filter_negatives_total{job="gate", instance="a", set="idle"}
        values: 0x60
      - series: bloomgate_filter_target_false_positive_ratio{job="gate", instance="a", set="idle"}
        values: 0.001x60
    alert_rule_test:
      - { alertname: BloomgateFalsePositivesHigh, eval_time: 10m, exp_alerts: [] }
      - alertname: BloomgateFalsePositivesHigh
        eval_time: 40m
        exp_alerts:
          - exp_labels: { job: gate, set: users, severity: warning }
            exp_annotations:
              summary: Set users lets through more than twice its target of false positives.
              runbook: docs/runbooks.md#bloomgatefalsepositiveshigh

  - name: one mismatch fires at once; a restart does not
    interval: 1m
    input_series:
      - series: bloomgate_audit_mismatches_total{job="gate", instance="a", route="user"}
        values: 0x9 1x50
      - series: bloomgate_audit_mismatches_total{job="gate", instance="a", route="restarted"}
        values: 3x9 0x50
    alert_rule_test:
      - { alertname: BloomgateAuditMismatch, eval_time: 5m, exp_alerts: [] }
      - alertname: BloomgateAuditMismatch
        eval_time: 11m
        exp_alerts:
          - exp_labels: { job: gate, route: user, severity: critical }
            exp_annotations:
              summary: The service found a key that the filter of route user lacked.
              runbook: docs/runbooks.md#bloomgateauditmismatch

  - name: each kind of doubt fires; a few stale forwards and a stale set without traffic do not
    interval: 1m
    input_series:
      - series: bloomgate_requests_total{job="gate", instance="a", route="user", outcome="forwarded", reason="stale"}
        values: 0+90x60
      - series: bloomgate_requests_total{job="gate", instance="a", route="user", outcome="absent", reason="missing"}
        values: 0+10x60
      - series: bloomgate_requests_total{job="gate", instance="a", route="user", outcome="forwarded", reason="maybe"}
        values: 0+5000x60
      - series: bloomgate_requests_total{job="gate", instance="a", route="written", outcome="forwarded", reason="open_write"}
        values: 0+5x60
      - series: bloomgate_requests_total{job="gate", instance="a", route="loading", outcome="forwarded", reason="no_filter"}
        values: 0+5x60
      - series: bloomgate_requests_total{job="gate", instance="a", route="distant", outcome="forwarded", reason="slow_source"}
        values: 0+5x60
      - series: bloomgate_requests_total{job="gate", instance="a", route="fine", outcome="forwarded", reason="stale"}
        values: 0+1x60
      - series: bloomgate_requests_total{job="gate", instance="a", route="fine", outcome="absent", reason="missing"}
        values: 0+99x60
      - series: bloomgate_requests_total{job="gate", instance="a", route="idle", outcome="forwarded", reason="stale"}
        values: 0+0x60
      - series: bloomgate_set_state{job="gate", instance="a", set="idle", state="stale"}
        values: 1x60
    alert_rule_test:
      - { alertname: BloomgateSourceStale, eval_time: 10m, exp_alerts: [] }
      - alertname: BloomgateSourceStale
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: gate, route: user, severity: warning }
            exp_annotations:
              summary: Route user forwards most misses, because its filter is missing or behind, or its source is slow.
              runbook: docs/runbooks.md#bloomgatesourcestale
          - exp_labels: { job: gate, route: written, severity: warning }
            exp_annotations:
              summary: Route written forwards most misses, because its filter is missing or behind, or its source is slow.
              runbook: docs/runbooks.md#bloomgatesourcestale
          - exp_labels: { job: gate, route: distant, severity: warning }
            exp_annotations:
              summary: Route distant forwards most misses, because its filter is missing or behind, or its source is slow.
              runbook: docs/runbooks.md#bloomgatesourcestale
          - exp_labels: { job: gate, route: loading, severity: warning }
            exp_annotations:
              summary: Route loading forwards most misses, because its filter is missing or behind, or its source is slow.
              runbook: docs/runbooks.md#bloomgatesourcestale

  - name: a lasting failure on one replica fires
    interval: 1m
    input_series:
      - series: bloomgate_set_scan_failing{job="gate", instance="a", set="users"}
        values: 1x60
      - series: bloomgate_set_scan_failing{job="gate", instance="b", set="users"}
        values: 0x60
      - series: bloomgate_set_scan_failing{job="gate", instance="a", set="recovered"}
        values: 1x2 0x57
    alert_rule_test:
      - { alertname: BloomgateScanFailing, eval_time: 5m, exp_alerts: [] }
      - alertname: BloomgateScanFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: gate, set: users, severity: warning }
            exp_annotations:
              summary: The source of set users cannot be scanned.
              runbook: docs/runbooks.md#bloomgatescanfailing

  - name: a lasting fault on one replica fires
    interval: 1m
    input_series:
      - series: bloomgate_change_log_faulty{job="gate", instance="a", set="users"}
        values: 1x60
      - series: bloomgate_change_log_faulty{job="gate", instance="b", set="users"}
        values: 0x60
      - series: bloomgate_change_log_faulty{job="gate", instance="a", set="recovered"}
        values: 1x2 0x57
    alert_rule_test:
      - { alertname: BloomgateChangeLogLost, eval_time: 5m, exp_alerts: [] }
      - alertname: BloomgateChangeLogLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: gate, set: users, severity: warning }
            exp_annotations:
              summary: The change log of set users cannot be used.
              runbook: docs/runbooks.md#bloomgatechangeloglost

  - name: an export that stays small fires
    interval: 1m
    input_series:
      - series: bloomgate_export_shrunk{job="gate", instance="a", set="users"}
        values: 1x60
      - series: bloomgate_export_shrunk{job="gate", instance="b", set="users"}
        values: 0x60
      - series: bloomgate_export_shrunk{job="gate", instance="a", set="recovered"}
        values: 1x2 0x57
    alert_rule_test:
      - { alertname: BloomgateExportShrunk, eval_time: 5m, exp_alerts: [] }
      - alertname: BloomgateExportShrunk
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: gate, set: users, severity: warning }
            exp_annotations:
              summary: The export of set users is much smaller than an earlier one.
              runbook: docs/runbooks.md#bloomgateexportshrunk

  - name: a journal that keeps failing fires for its replica; a short fault does not
    interval: 1m
    input_series:
      - series: bloomgate_journal_failing{job="gate", instance="a", set="users"}
        values: 1x10 0x10
      - series: bloomgate_journal_failing{job="gate", instance="b", set="users"}
        values: 0 0 0 0 1 1 0x15
    alert_rule_test:
      - { alertname: BloomgateJournalFailing, eval_time: 1m, exp_alerts: [] }
      - alertname: BloomgateJournalFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: gate, instance: a, set: users, severity: warning }
            exp_annotations:
              summary: a cannot write the journal of set users.
              runbook: docs/runbooks.md#bloomgatejournalfailing
      - { alertname: BloomgateJournalFailing, eval_time: 15m, exp_alerts: [] }

  - name: a suspended or unlearned route fires; one that observes or is idle does not
    interval: 1m
    input_series:
      - series: bloomgate_requests_total{job="gate", instance="a", route="user", outcome="forwarded", reason="suspended"}
        values: 0+60x60
      - series: bloomgate_requests_total{job="gate", instance="a", route="user", outcome="absent", reason="missing"}
        values: 0+0x60
      - series: bloomgate_requests_total{job="gate", instance="a", route="unlearned", outcome="forwarded", reason="learning"}
        values: 0+60x60
      - series: bloomgate_requests_total{job="gate", instance="a", route="trial", outcome="forwarded", reason="observe"}
        values: 0+60x60
      - series: bloomgate_requests_total{job="gate", instance="a", route="trial", outcome="forwarded", reason="learning"}
        values: 0+1x60
      - series: bloomgate_requests_total{job="gate", instance="a", route="idle", outcome="forwarded", reason="learning"}
        values: 0+0x60
    alert_rule_test:
      - { alertname: BloomgateRouteNotAnswering, eval_time: 20m, exp_alerts: [] }
      - alertname: BloomgateRouteNotAnswering
        eval_time: 40m
        exp_alerts:
          - exp_labels: { job: gate, route: user, severity: warning }
            exp_annotations:
              summary: Route user forwards most misses, because it is suspended or cannot learn.
              runbook: docs/runbooks.md#bloomgateroutenotanswering
          - exp_labels: { job: gate, route: unlearned, severity: warning }
            exp_annotations:
              summary: Route unlearned forwards most misses, because it is suspended or cannot learn.
              runbook: docs/runbooks.md#bloomgateroutenotanswering

  - name: a forgotten pause fires
    interval: 1m
    input_series:
      - series: bloomgate_route_state{job="gate", instance="a", route="user", state="paused"}
        values: 1x70
      - series: bloomgate_route_state{job="gate", instance="a", route="other", state="answering"}
        values: 1x70
    alert_rule_test:
      - { alertname: BloomgateRoutePaused, eval_time: 30m, exp_alerts: [] }
      - alertname: BloomgateRoutePaused
        eval_time: 65m
        exp_alerts:
          - exp_labels: { job: gate, route: user, severity: info }
            exp_annotations:
              summary: Route user has been paused for an hour.
              runbook: docs/runbooks.md#bloomgateroutepaused

  - name: losing every address fires; losing one does not
    interval: 1m
    input_series:
      - series: bloomgate_upstreams_up{job="gate", instance="a"}
        values: 2x4 0x20
      - series: bloomgate_upstreams_up{job="gate", instance="b"}
        values: 2x4 1x20
    alert_rule_test:
      - { alertname: BloomgateUpstreamDown, eval_time: 6m, exp_alerts: [] }
      - alertname: BloomgateUpstreamDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: gate, instance: a, severity: critical }
            exp_annotations:
              summary: a reaches no address of the service.
              runbook: docs/runbooks.md#bloomgateupstreamdown

  - name: errors are measured against forwards, not all requests
    interval: 1m
    input_series:
      - series: bloomgate_upstream_errors_total{job="gate", instance="a", kind="timeout"}
        values: 0+10x60
      - series: bloomgate_requests_total{job="gate", instance="a", route="user", outcome="forwarded", reason="maybe"}
        values: 0+100x60
      - series: bloomgate_requests_total{job="gate", instance="a", route="user", outcome="absent", reason="missing"}
        values: 0+9000x60
    alert_rule_test:
      - { alertname: BloomgateUpstreamErrors, eval_time: 5m, exp_alerts: [] }
      - alertname: BloomgateUpstreamErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: gate, severity: warning }
            exp_annotations:
              summary: More than 5% of forwarded requests fail.
              runbook: docs/runbooks.md#bloomgateupstreamerrors

  - name: a rejected config fires; an accepted one does not
    interval: 1m
    input_series:
      - series: bloomgate_config_reloads_total{job="gate", instance="a", result="failure"}
        values: 0x9 1x20
      - series: bloomgate_config_reloads_total{job="gate", instance="a", result="success"}
        values: 0 1x29
    alert_rule_test:
      - { alertname: BloomgateReloadFailed, eval_time: 5m, exp_alerts: [] }
      - alertname: BloomgateReloadFailed
        eval_time: 11m
        exp_alerts:
          - exp_labels: { job: gate, instance: a, result: failure, severity: warning }
            exp_annotations:
              summary: a rejected a config, and kept the old one.
              runbook: docs/runbooks.md#bloomgatereloadfailed

  - name: a lost replica fires; another program's target does not
    interval: 1m
    input_series:
      - series: up{job="gate", instance="a"}
        values: 1x4 0x30
      - series: bloomgate_build_info{job="gate", instance="a", version="0.1.0"}
        values: 1x4 stale
      - series: up{job="gate", instance="other"}
        values: 0x35
    alert_rule_test:
      - { alertname: BloomgateDown, eval_time: 4m, exp_alerts: [] }
      - alertname: BloomgateDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: gate, instance: a, severity: critical }
            exp_annotations:
              summary: a cannot be scraped.
              runbook: docs/runbooks.md#bloomgatedown

  - name: recorded values weigh replicas by their traffic
    interval: 1m
    input_series:
      - series: bloomgate_requests_total{job="gate", instance="a", route="user", outcome="absent", reason="missing"}
        values: 0+180x60
      - series: bloomgate_requests_total{job="gate", instance="b", route="user", outcome="forwarded", reason="stale"}
        values: 0+60x60
      - series: bloomgate_filter_false_positives_total{job="gate", instance="a", set="users"}
        values: 0+60x60
      - series: bloomgate_filter_negatives_total{job="gate", instance="a", set="users"}
        values: 0+60x60
      - series: bloomgate_filter_false_positives_total{job="gate", instance="b", set="users"}
        values: 0x60
      - series: bloomgate_filter_negatives_total{job="gate", instance="b", set="users"}
        values: 0+120x60
      - series: bloomgate_request_duration_seconds_bucket{job="gate", instance="a", outcome="absent", le="1"}
        values: 0+60x60
      - series: bloomgate_request_duration_seconds_bucket{job="gate", instance="a", outcome="absent", le="+Inf"}
        values: 0+60x60
    promql_expr_test:
      - expr: round(job_route_outcome:bloomgate_requests:rate5m{outcome="absent"}, 0.01)
        eval_time: 40m
        exp_samples:
          - { labels: '{job="gate", route="user", outcome="absent"}', value: 3 }
      - expr: round(job_route:bloomgate_spared:ratio_rate5m, 0.01)
        eval_time: 40m
        exp_samples:
          - { labels: '{job="gate", route="user"}', value: 0.75 }
      - expr: round(job_route:bloomgate_doubted:ratio_rate5m, 0.01)
        eval_time: 40m
        exp_samples:
          - { labels: '{job="gate", route="user"}', value: 0.25 }
      - expr: round(job_set:bloomgate_filter_false_positives:ratio_rate30m, 0.01)
        eval_time: 40m
        exp_samples:
          - { labels: '{job="gate", set="users"}', value: 0.25 }
      - expr: round(job_outcome:bloomgate_request_duration_seconds:p99_rate5m, 0.01)
        eval_time: 40m
        exp_samples:
          - { labels: '{job="gate", outcome="absent"}', value: 0.99 }
