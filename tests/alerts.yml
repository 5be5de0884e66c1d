# For `promtool test rules`. Each alert is quiet at first, then fires
# for the instances named `bad` alone; the others come near.
rule_files:
  - ../deploy/prometheus/alerts.yml

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="qtf", instance="bad"}', values: 1x5 0x5}
      - {series: 'up{job="qtf", instance="restarted"}', values: 1x8 0 0}
      - {series: 'up{job="other", instance="other"}', values: 0x10}
    alert_rule_test:
      - {alertname: QtfDown, eval_time: 7m}
      - alertname: QtfDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: qtf, instance: bad, severity: critical}
            exp_annotations: &down {summary: The engine cannot be scraped.}

  - interval: 1m
    input_series:
      - {series: 'up{job="misnamed"}', values: 1x10}
    alert_rule_test:
      - alertname: QtfDown
        eval_time: 10m
        exp_alerts:
          - {exp_labels: {job: qtf, severity: critical}, exp_annotations: *down}

  - interval: 1m
    input_series:
      - {series: 'qtf_ready{instance="bad"}', values: 0x10}
      - {series: 'qtf_ready{instance="loaded"}', values: 0x7 1x2}
    alert_rule_test:
      - {alertname: QtfNotReady, eval_time: 4m}
      - alertname: QtfNotReady
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations: {summary: The engine has lost a broker or is still loading.}

  - interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="qtf", instance="bad"}', values: 1x4 2x4 3x4 4x5}
      - {series: 'process_start_time_seconds{job="qtf", instance="upgraded"}', values: 1x9 2x10}
      - {series: 'process_start_time_seconds{job="other", instance="other"}', values: 1+1x20}
    alert_rule_test:
      - {alertname: QtfRestarting, eval_time: 12m}
      - alertname: QtfRestarting
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: qtf, instance: bad, severity: warning}
            exp_annotations: {summary: The engine keeps restarting.}

  - interval: 1m
    input_series:
      - {series: 'qtf_seconds_since_last_claim{instance="bad"}', values: 0+60x20}
      - {series: 'qtf_ready{instance="bad"}', values: 1x20}
      - {series: 'qtf_seconds_since_last_claim{instance="no-broker"}', values: 0+60x20}
      - {series: 'qtf_ready{instance="no-broker"}', values: 0x20}
    alert_rule_test:
      - {alertname: QtfNoClaims, eval_time: 14m}
      - alertname: QtfNoClaims
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: No claim has arrived for 15 minutes.}

  - interval: 1m
    input_series:
      - {series: 'qtf_source_lag_messages{instance="bad"}', values: 0+2000x30}
      - {series: 'qtf_source_lag_messages{instance="catching-up"}', values: 900000-2000x30}
      - {series: 'qtf_source_lag_messages{instance="small"}', values: 0+100x30}
    alert_rule_test:
      - {alertname: QtfFallingBehind, eval_time: 10m}
      - alertname: QtfFallingBehind
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: Claims arrive faster than they are read.}

  - interval: 1m
    input_series:
      - {series: 'qtf_watermark_age_seconds{instance="bad"}', values: 0+60x30}
      - {series: 'qtf_seconds_since_last_claim{instance="bad"}', values: 1x30}
      - {series: 'qtf_watermark_age_seconds{instance="silent"}', values: 0+60x30}
      - {series: 'qtf_seconds_since_last_claim{instance="silent"}', values: 0+60x30}
      - {series: 'qtf_watermark_age_seconds{instance="closing"}', values: 20x30}
      - {series: 'qtf_seconds_since_last_claim{instance="closing"}', values: 1x30}
    alert_rule_test:
      - {alertname: QtfWindowsNotClosing, eval_time: 20m}
      - alertname: QtfWindowsNotClosing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: Claims arrive but the watermark is over 15 minutes old.}

  - interval: 1m
    input_series:
      - {series: 'qtf_rows_total{outcome="accepted", instance="bad"}', values: 0+88x20}
      - {series: 'qtf_rows_total{outcome="rejected", instance="bad"}', values: 0+12x20}
      - {series: 'qtf_rows_total{outcome="accepted", instance="few"}', values: 0+91x20}
      - {series: 'qtf_rows_total{outcome="rejected", instance="few"}', values: 0+9x20}
      - {series: 'qtf_rows_total{outcome="accepted", instance="idle"}', values: 5x20}
      - {series: 'qtf_rows_total{outcome="rejected", instance="idle"}', values: 5x20}
    alert_rule_test:
      - {alertname: QtfManyRejects, eval_time: 5m}
      - alertname: QtfManyRejects
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: Over a tenth of the rows are rejected.}

  - interval: 1m
    input_series:
      - {series: 'qtf_commit_seconds_sum{instance="bad"}', values: 0+50x20}
      - {series: 'qtf_commit_seconds_count{instance="bad"}', values: 0+20x20}
      - {series: 'qtf_commit_seconds_sum{instance="busy"}', values: 0+50x20}
      - {series: 'qtf_commit_seconds_count{instance="busy"}', values: 0+500x20}
    alert_rule_test:
      - {alertname: QtfSlowCommits, eval_time: 5m}
      - alertname: QtfSlowCommits
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: A commit takes over two seconds on average.}

  - interval: 1m
    input_series:
      - {series: 'qtf_queued_work{instance="bad"}', values: 200000+1000x40}
      - {series: 'qtf_queued_work{instance="draining"}', values: 900000-1000x40}
      - {series: 'qtf_queued_work{instance="small"}', values: 0+1000x40}
    alert_rule_test:
      - {alertname: QtfWorkPilingUp, eval_time: 20m}
      - alertname: QtfWorkPilingUp
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: Old tasks are waiting to be solved again.}

  - interval: 1m
    input_series:
      - {series: 'qtf_state_free_bytes{instance="bad"}', values: 900x40}
      - {series: 'qtf_state_bytes{instance="bad"}', values: 1000x40}
      - {series: 'qtf_state_free_bytes{instance="bad-soon"}', values: 9000-10x40}
      - {series: 'qtf_state_bytes{instance="bad-soon"}', values: 1000+10x40}
      - {series: 'qtf_state_free_bytes{instance="roomy"}', values: 9000-1x40}
      - {series: 'qtf_state_bytes{instance="roomy"}', values: 1000+1x40}
    alert_rule_test:
      - {alertname: QtfDiskFilling, eval_time: 20m}
      - alertname: QtfDiskFilling
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations: {summary: The state's disk is nearly full or will be within a day.}
          - exp_labels: {instance: bad-soon, severity: critical}
            exp_annotations: {summary: The state's disk is nearly full or will be within a day.}

  - interval: 1m
    input_series:
      - {series: 'qtf_flagged_workers{flag="stuck", instance="bad"}', values: 6x40}
      - {series: 'qtf_flagged_workers{flag="noisy", instance="bad"}', values: 6x40}
      - {series: 'qtf_workers{instance="bad"}', values: 100x40}
      - {series: 'qtf_flagged_workers{flag="stuck", instance="few"}', values: 6x40}
      - {series: 'qtf_workers{instance="few"}', values: 100x40}
    alert_rule_test:
      - {alertname: QtfManyFlaggedWorkers, eval_time: 20m}
      - alertname: QtfManyFlaggedWorkers
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: Over a tenth of the workers are flagged.}

  - interval: 1m
    input_series:
      - {series: 'qtf_flagged_workers{flag="drifting", instance="bad"}', values: 1x40}
      - {series: 'qtf_flagged_workers{flag="stuck", instance="recovered"}', values: 1x20 0x20}
      - {series: 'qtf_flagged_workers{flag="copy", instance="harmless"}', values: 1x40}
    alert_rule_test:
      - {alertname: QtfSourceFailed, eval_time: 20m}
      - alertname: QtfSourceFailed
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, flag: drifting, severity: warning}
            exp_annotations: {summary: A source is drifting.}

  - interval: 1m
    input_series:
      - {series: 'qtf_intervals_coverage{instance="bad"}', values: 0.7x40}
      - {series: 'qtf_intervals_checked{instance="bad"}', values: 200x40}
      - {series: 'qtf_intervals_coverage{instance="few"}', values: 0.7x40}
      - {series: 'qtf_intervals_checked{instance="few"}', values: 10x40}
      - {series: 'qtf_intervals_coverage{instance="honest"}', values: 0.88x40}
      - {series: 'qtf_intervals_checked{instance="honest"}', values: 200x40}
    alert_rule_test:
      - {alertname: QtfIntervalsTooNarrow, eval_time: 20m}
      - alertname: QtfIntervalsTooNarrow
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: The intervals have held under 80% of the known answers.}
