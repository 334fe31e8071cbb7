# Prometheus alert rules. What to do about each is in docs/monitoring.md, and on the status page.
# Those on streamguard_problem carry the labels rule and owner, to route them by.
groups:
  - name: streamguard
    rules:
      - alert: StreamguardDown
        expr: up == 0 and on (job, instance) present_over_time(streamguard_healthy[1d])
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The proxy at {{ $labels.instance }} does not answer.
      - alert: StreamguardRedisDown
        expr: streamguard_problem{kind="redis_down"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: streamguard cannot use Redis, which is away or rejects its login.
      - alert: StreamguardWritesFailing
        expr: streamguard_problem{kind="writes_failing"}
        labels: {severity: critical}
        annotations:
          summary: Redis is turning writes away, as with OOM or READONLY.
      - alert: StreamguardStreamFull
        expr: streamguard_problem{kind="full"}
        labels: {severity: critical}
        annotations:
          summary: Rule {{ $labels.rule }} is refusing writes to a stream that is full.
      - alert: StreamguardStreamNearlyFull
        expr: streamguard_problem{kind="nearly_full"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Under rule {{ $labels.rule }}, a backlog is near max_backlog.
      - alert: StreamguardStreamPinned
        expr: streamguard_problem{kind="pinned"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Under rule {{ $labels.rule }}, a backlog is over half of max_backlog.
      - alert: StreamguardMemoryTight
        expr: streamguard_problem{kind="memory_tight"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Redis is near maxmemory, and backlogs take over half of max_total_backlog.
      - alert: StreamguardEntriesLost
        expr: streamguard_problem{kind="entries_lost"}
        labels: {severity: critical}
        annotations:
          summary: Under rule {{ $labels.rule }}, entries are gone that a group or a promise still needed.
      - alert: StreamguardReclaimSurge
        expr: streamguard_problem{kind="reclaim_surge"}
        labels: {severity: critical}
        annotations:
          summary: Under rule {{ $labels.rule }}, more entries are failing than may become dead letters.
      - alert: StreamguardArchiveFailing
        expr: streamguard_problem{kind=~"archive_down|archive_unreadable|archive_untidy"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: An archive cannot be written, read or tidied.
      - alert: StreamguardRefusals
        expr: streamguard_problem{kind="refusals"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Rule {{ $labels.rule }} keeps refusing commands.
      - alert: StreamguardRuleHeld
        expr: streamguard_problem{kind="rule_held"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Rule {{ $labels.rule }} is held, and awaits confirmation.
      - alert: StreamguardReloadFailed
        expr: streamguard_problem{kind="reload_failed"}
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The config is not valid, and the old rules still apply.
      - alert: StreamguardNotEnforcing
        expr: streamguard_problem{kind=~"no_rules|permissions|audit_failing|sweep_failing|in_doubt"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Some streams are not held to a rule ({{ $labels.kind }}).
      - alert: StreamguardSweepStale
        expr: streamguard_sweep_age_seconds > 900 + 3 * streamguard_sweep_duration_seconds
        labels: {severity: warning}
        annotations:
          summary: No sweep has ended for over 15 minutes.
      # With several Redis set-ups in one Prometheus, give each set-up's proxies a job of their own.
      - alert: StreamguardRulesDiffer
        expr: count by (job) (count by (job, hash) (streamguard_rules_info)) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The proxies have different rules, so their guards differ.
