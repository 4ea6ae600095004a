# Recording rules and alerts for bloomgate. Replicas of one gate must share a job.
groups:
  # One group, so that the alerts see the values recorded in the same round.
  - name: bloomgate
    rules:
      - record: job_route_outcome:bloomgate_requests:rate5m
        expr: sum by (job, route, outcome) (rate(bloomgate_requests_total[5m]))

      - record: job_route:bloomgate_spared:ratio_rate5m
        expr: |
          sum by (job, route) (job_route_outcome:bloomgate_requests:rate5m{outcome=~"absent|cached"})
            / sum by (job, route) (job_route_outcome:bloomgate_requests:rate5m)

      # Not set_state: a set without traffic can be stale at no cost.
      - record: job_route:bloomgate_doubted:ratio_rate5m
        expr: |
          sum by (job, route) (rate(bloomgate_requests_total{reason=~"stale|slow_source|open_write|no_filter"}[5m]))
            / sum by (job, route) (rate(bloomgate_requests_total{reason=~"missing|observe|stale|slow_source|open_write|no_filter"}[5m]))

      - record: job_set:bloomgate_filter_false_positives:ratio_rate30m
        expr: |
          sum by (job, set) (rate(bloomgate_filter_false_positives_total[30m]))
            / sum by (job, set) (
              rate(bloomgate_filter_false_positives_total[30m]) + rate(bloomgate_filter_negatives_total[30m])
            )

      - record: job_outcome:bloomgate_request_duration_seconds:p99_rate5m
        expr: |
          histogram_quantile(0.99,
            sum by (job, outcome, le) (rate(bloomgate_request_duration_seconds_bucket[5m])))

      # A set that is free to resize itself does so before this fires.
      - alert: BloomgateFilterSaturated
        expr: max by (job, set) (bloomgate_filter_saturation_ratio) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Set {{ $labels.set }} holds more keys than its filter is sized for."
          runbook: docs/runbooks.md#bloomgatefiltersaturated

      # The minimum count keeps chance from firing this on a quiet set.
      - alert: BloomgateFalsePositivesHigh
        expr: |
          job_set:bloomgate_filter_false_positives:ratio_rate30m
            > 2 * max by (job, set) (bloomgate_filter_target_false_positive_ratio)
          and sum by (job, set) (increase(bloomgate_filter_false_positives_total[30m])) >= 30
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Set {{ $labels.set }} lets through more than twice its target of false positives."
          runbook: docs/runbooks.md#bloomgatefalsepositiveshigh

      - alert: BloomgateAuditMismatch
        expr: sum by (job, route) (increase(bloomgate_audit_mismatches_total[1h])) > 0
        labels: { severity: critical }
        annotations:
          summary: "The service found a key that the filter of route {{ $labels.route }} lacked."
          runbook: docs/runbooks.md#bloomgateauditmismatch

      - alert: BloomgateSourceStale
        expr: job_route:bloomgate_doubted:ratio_rate5m > 0.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Route {{ $labels.route }} forwards most misses, because its filter is missing or behind, or its source is slow."
          runbook: docs/runbooks.md#bloomgatesourcestale

      - alert: BloomgateScanFailing
        expr: max by (job, set) (bloomgate_set_scan_failing) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The source of set {{ $labels.set }} cannot be scanned."
          runbook: docs/runbooks.md#bloomgatescanfailing

      - alert: BloomgateChangeLogLost
        expr: max by (job, set) (bloomgate_change_log_faulty) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The change log of set {{ $labels.set }} cannot be used."
          runbook: docs/runbooks.md#bloomgatechangeloglost

      - alert: BloomgateExportShrunk
        expr: max by (job, set) (bloomgate_export_shrunk) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The export of set {{ $labels.set }} is much smaller than an earlier one."
          runbook: docs/runbooks.md#bloomgateexportshrunk

      # Each replica has a disk of its own, so this names the instance.
      - alert: BloomgateJournalFailing
        expr: bloomgate_journal_failing == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot write the journal of set {{ $labels.set }}."
          runbook: docs/runbooks.md#bloomgatejournalfailing

      - alert: BloomgateRouteNotAnswering
        expr: |
          sum by (job, route) (rate(bloomgate_requests_total{reason=~"learning|suspended"}[5m]))
            / sum by (job, route) (rate(bloomgate_requests_total{reason=~"missing|observe|learning|suspended"}[5m])) > 0.5
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Route {{ $labels.route }} forwards most misses, because it is suspended or cannot learn."
          runbook: docs/runbooks.md#bloomgateroutenotanswering

      - alert: BloomgateRoutePaused
        expr: max by (job, route) (bloomgate_route_state{state="paused"}) == 1
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "Route {{ $labels.route }} has been paused for an hour."
          runbook: docs/runbooks.md#bloomgateroutepaused

      - alert: BloomgateUpstreamDown
        expr: bloomgate_upstreams_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} reaches no address of the service."
          runbook: docs/runbooks.md#bloomgateupstreamdown

      - alert: BloomgateUpstreamErrors
        expr: |
          sum by (job) (rate(bloomgate_upstream_errors_total[5m]))
            / sum by (job) (rate(bloomgate_requests_total{outcome="forwarded"}[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "More than 5% of forwarded requests fail."
          runbook: docs/runbooks.md#bloomgateupstreamerrors

      - alert: BloomgateReloadFailed
        expr: increase(bloomgate_config_reloads_total{result="failure"}[30m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} rejected a config, and kept the old one."
          runbook: docs/runbooks.md#bloomgatereloadfailed

      # Finds bloomgate's targets by their metrics, whatever the job is called.
      - alert: BloomgateDown
        expr: up == 0 and on (job, instance) last_over_time(bloomgate_build_info[1d])
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          runbook: docs/runbooks.md#bloomgatedown
