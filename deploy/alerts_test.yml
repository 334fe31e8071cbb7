# For promtool test rules. Each alert is checked at a time when it must be quiet, and one when it must fire.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'streamguard_stream_backlog_ratio{stream="bad"}', values: 0x4 0.6x30}
      - {series: 'streamguard_stream_backlog_ratio{stream="fine"}', values: 0.4x35}
    alert_rule_test:
      - {alertname: StreamguardStreamPinned, eval_time: 15m}
      - alertname: StreamguardStreamPinned
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad}
            exp_annotations: {summary: "A group has pinned bad at over half of max_backlog."}
  - interval: 1m
    input_series:
      - {series: 'streamguard_stream_backlog_ratio{stream="bad"}', values: 0.8x4 0.95x10}
    alert_rule_test:
      - {alertname: StreamguardStreamNearlyFull, eval_time: 4m}
      - alertname: StreamguardStreamNearlyFull
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, stream: bad}
            exp_annotations: {summary: "The backlog of bad is at or near max_backlog."}
  - interval: 1m
    input_series:
      - {series: 'streamguard_rule_held{rule="r"}', values: 0x4 1x10}
    alert_rule_test:
      - {alertname: StreamguardRuleHeld, eval_time: 4m}
      - alertname: StreamguardRuleHeld
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, rule: r}
            exp_annotations: {summary: "Rule r is held, and awaits confirmation. The status page says why."}
  - interval: 1m
    input_series:
      - {series: 'streamguard_entries_lost_total{rule="r"}', values: 0x4 7x20}
    alert_rule_test:
      - {alertname: StreamguardEntriesLost, eval_time: 20m}
      - alertname: StreamguardEntriesLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, rule: r}
            exp_annotations: {summary: "Rule r dropped entries that a group still needed."}
  - interval: 1m
    input_series:
      - {series: 'streamguard_dead_letters_withheld_total{rule="r"}', values: 0x4 1x20}
    alert_rule_test:
      - {alertname: StreamguardReclaimSurge, eval_time: 4m}
      - alertname: StreamguardReclaimSurge
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, rule: r}
            exp_annotations: {summary: "Under rule r, more entries are failing than may become dead letters."}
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
      - {series: 'streamguard_config_last_reload_successful', values: 1x4 0x10}
    alert_rule_test:
      - {alertname: StreamguardReloadFailed, eval_time: 4m}
      - alertname: StreamguardReloadFailed
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The config file is not valid, and the old rules still apply."}
  - interval: 1m
    input_series:
      - {series: 'streamguard_entries_lost_total{rule="r"}', values: _ _ 7x30}
    alert_rule_test:
      - {alertname: StreamguardEntriesLost, eval_time: 20m}
      - alertname: StreamguardEntriesLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, rule: r}
            exp_annotations: {summary: "Rule r dropped entries that a group still needed."}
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
            exp_annotations: {summary: "The proxies have different rules, so the tightest limit wins."}
