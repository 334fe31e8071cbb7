# Prometheus alert rules. What to do about each is in docs/monitoring.md.
groups:
  - name: streamguard
    rules:
      - alert: StreamguardStreamPinned
        expr: streamguard_stream_backlog_ratio > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A group has pinned {{ $labels.stream }} at over half of max_backlog.
      - alert: StreamguardStreamNearlyFull
        expr: streamguard_stream_backlog_ratio > 0.9
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The backlog of {{ $labels.stream }} is at or near max_backlog.
      - alert: StreamguardRuleHeld
        expr: streamguard_rule_held > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Rule {{ $labels.rule }} is held, and awaits confirmation. The status page says why.
      - alert: StreamguardEntriesLost
        # The second part is for a loss before the first scrape.
        expr: >
          increase(streamguard_entries_lost_total[10m]) > 0
          or (streamguard_entries_lost_total > 0 unless streamguard_entries_lost_total offset 10m)
        labels: {severity: critical}
        annotations:
          summary: Rule {{ $labels.rule }} dropped entries that a group still needed.
      - alert: StreamguardReclaimSurge
        expr: increase(streamguard_dead_letters_withheld_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Under rule {{ $labels.rule }}, more entries are failing than may become dead letters.
      - alert: StreamguardSweepStale
        expr: streamguard_sweep_age_seconds > 900 + 3 * streamguard_sweep_duration_seconds
        labels: {severity: warning}
        annotations:
          summary: No sweep has ended for over 15 minutes.
      - alert: StreamguardReloadFailed
        expr: streamguard_config_last_reload_successful == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The config file is not valid, and the old rules still apply.
      # With several Redis set-ups in one Prometheus, give each set-up's proxies a job of their own.
      - alert: StreamguardRulesDiffer
        expr: count by (job) (count by (job, hash) (streamguard_rules_info)) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The proxies have different rules, so the tightest limit wins.
