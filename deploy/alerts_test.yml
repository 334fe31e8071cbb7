# For promtool test rules. Each alert is checked at a time when it must be quiet, and one when it must fire.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="j",instance="a"}', values: 1x4 0x20}
      - {series: 'streamguard_healthy{job="j",instance="a"}', values: 1x4 stale}
      - {series: 'up{job="other",instance="b"}', values: 0x25}
    alert_rule_test:
      - {alertname: StreamguardDown, eval_time: 4m}
      - alertname: StreamguardDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: j, instance: a}
            exp_annotations: {summary: "The proxy at a does not answer."}
  - interval: 1m
    input_series:
      - {series: 'streamguard_problem{kind="redis_down",rule="r",owner="o"}', values: _x5 1x20}
      - {series: 'streamguard_problem{kind="writes_failing",rule="r",owner="o"}', values: _x5 1x20}
      - {series: 'streamguard_problem{kind="full",rule="r",owner="o"}', values: _x5 1x20}
      - {series: 'streamguard_problem{kind="nearly_full",rule="r",owner="o"}', values: _x5 1x20}
      - {series: 'streamguard_problem{kind="pinned",rule="r",owner="o"}', values: _x5 1x20}
      - {series: 'streamguard_problem{kind="memory_tight",rule="r",owner="o"}', values: _x5 1x20}
      - {series: 'streamguard_problem{kind="entries_lost",rule="r",owner="o"}', values: _x5 1x20}
      - {series: 'streamguard_problem{kind="reclaim_surge",rule="r",owner="o"}', values: _x5 1x20}
      - {series: 'streamguard_problem{kind="archive_down",rule="r",owner="o"}', values: _x5 1x20}
      - {series: 'streamguard_problem{kind="refusals",rule="r",owner="o"}', values: _x5 1x20}
      - {series: 'streamguard_problem{kind="rule_held",rule="r",owner="o"}', values: _x5 1x20}
      - {series: 'streamguard_problem{kind="reload_failed",rule="r",owner="o"}', values: _x5 1x20}
      - {series: 'streamguard_problem{kind="no_rules",rule="r",owner="o"}', values: _x5 1x20}
    alert_rule_test:
      - {alertname: StreamguardRedisDown, eval_time: 5m}
      - alertname: StreamguardRedisDown
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: critical, kind: redis_down, rule: r, owner: o}
            exp_annotations: {summary: "streamguard cannot use Redis, which is away or rejects its login."}
      - {alertname: StreamguardWritesFailing, eval_time: 4m}
      - alertname: StreamguardWritesFailing
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: critical, kind: writes_failing, rule: r, owner: o}
            exp_annotations: {summary: "Redis is turning writes away, as with OOM or READONLY."}
      - {alertname: StreamguardStreamFull, eval_time: 4m}
      - alertname: StreamguardStreamFull
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: critical, kind: full, rule: r, owner: o}
            exp_annotations: {summary: "Rule r is refusing writes to a stream that is full."}
      - {alertname: StreamguardStreamNearlyFull, eval_time: 5m}
      - alertname: StreamguardStreamNearlyFull
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: critical, kind: nearly_full, rule: r, owner: o}
            exp_annotations: {summary: "Under rule r, a backlog is near max_backlog."}
      - {alertname: StreamguardStreamPinned, eval_time: 19m}
      - alertname: StreamguardStreamPinned
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, kind: pinned, rule: r, owner: o}
            exp_annotations: {summary: "Under rule r, a backlog is over half of max_backlog."}
      - {alertname: StreamguardMemoryTight, eval_time: 9m}
      - alertname: StreamguardMemoryTight
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, kind: memory_tight, rule: r, owner: o}
            exp_annotations: {summary: "Redis is near maxmemory, and backlogs take over half of max_total_backlog."}
      - {alertname: StreamguardEntriesLost, eval_time: 4m}
      - alertname: StreamguardEntriesLost
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: critical, kind: entries_lost, rule: r, owner: o}
            exp_annotations: {summary: "Under rule r, entries are gone that a group or a promise still needed."}
      - {alertname: StreamguardReclaimSurge, eval_time: 4m}
      - alertname: StreamguardReclaimSurge
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: critical, kind: reclaim_surge, rule: r, owner: o}
            exp_annotations: {summary: "Under rule r, more entries are failing than may become dead letters."}
      - {alertname: StreamguardArchiveFailing, eval_time: 5m}
      - alertname: StreamguardArchiveFailing
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: critical, kind: archive_down, rule: r, owner: o}
            exp_annotations: {summary: "An archive cannot be written, read or tidied."}
      - {alertname: StreamguardRefusals, eval_time: 9m}
      - alertname: StreamguardRefusals
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, kind: refusals, rule: r, owner: o}
            exp_annotations: {summary: "Rule r keeps refusing commands."}
      - {alertname: StreamguardRuleHeld, eval_time: 9m}
      - alertname: StreamguardRuleHeld
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, kind: rule_held, rule: r, owner: o}
            exp_annotations: {summary: "Rule r is held, and awaits confirmation."}
      - {alertname: StreamguardReloadFailed, eval_time: 5m}
      - alertname: StreamguardReloadFailed
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, kind: reload_failed, rule: r, owner: o}
            exp_annotations: {summary: "The config is not valid, and the old rules still apply."}
      - {alertname: StreamguardNotEnforcing, eval_time: 9m}
      - alertname: StreamguardNotEnforcing
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, kind: no_rules, rule: r, owner: o}
            exp_annotations: {summary: "Some streams are not held to a rule (no_rules)."}
  - interval: 1m
    input_series:
      - {series: 'streamguard_sweep_age_seconds', values: 0+60x30}
      - {series: 'streamguard_sweep_duration_seconds', values: 100x30}
    alert_rule_test:
      - {alertname: StreamguardSweepStale, eval_time: 19m}
      - alertname: StreamguardSweepStale
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No sweep has ended for over 15 minutes."}
  - interval: 1m
    input_series:
      - {series: 'streamguard_rules_info{job="drifted",instance="a",hash="1"}', values: 1x20}
      - {series: 'streamguard_rules_info{job="drifted",instance="b",hash="2"}', values: 1x20}
      - {series: 'streamguard_rules_info{job="agreed",instance="c",hash="3"}', values: 1x20}
      - {series: 'streamguard_rules_info{job="agreed",instance="d",hash="3"}', values: 1x20}
    alert_rule_test:
      - {alertname: StreamguardRulesDiffer, eval_time: 5m}
      - alertname: StreamguardRulesDiffer
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: drifted}
            exp_annotations: {summary: "The proxies have different rules, so their guards differ."}
