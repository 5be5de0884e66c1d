# docs/guides/operations.md says what to do about each. The scrape job must be named qtf.
groups:
  - name: qtf
    rules:
      - alert: QtfDown
        expr: up{job="qtf"} == 0 or absent(up{job="qtf"})
        for: 2m
        labels: {severity: critical}
        annotations: {summary: The engine cannot be scraped.}

      - alert: QtfNotReady
        expr: qtf_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: The engine has lost a broker or is still loading.}

      - alert: QtfRestarting
        expr: changes(process_start_time_seconds{job="qtf"}[30m]) >= 3
        labels: {severity: warning}
        annotations: {summary: The engine keeps restarting.}

      - alert: QtfNoClaims
        expr: qtf_seconds_since_last_claim > 900 and qtf_ready == 1
        labels: {severity: warning}
        annotations: {summary: No claim has arrived for 15 minutes.}

      - alert: QtfFallingBehind
        # A backlog that is shrinking needs nobody.
        expr: qtf_source_lag_messages > 10000 and deriv(qtf_source_lag_messages[10m]) >= 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Claims arrive faster than they are read.}

      - alert: QtfWindowsNotClosing
        # The watermark also rests when the feed does, which QtfNoClaims reports.
        expr: qtf_watermark_age_seconds > 900 and qtf_seconds_since_last_claim < 300
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Claims arrive but the watermark is over 15 minutes old.}

      - alert: QtfManyRejects
        expr: >-
          sum without (outcome) (rate(qtf_rows_total{outcome="rejected"}[10m]))
          / sum without (outcome) (rate(qtf_rows_total[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Over a tenth of the rows are rejected.}

      - alert: QtfSlowCommits
        expr: rate(qtf_commit_seconds_sum[10m]) / rate(qtf_commit_seconds_count[10m]) > 2
        for: 10m
        labels: {severity: warning}
        annotations: {summary: A commit takes over two seconds on average.}

      - alert: QtfWorkPilingUp
        expr: qtf_queued_work > 100000 and deriv(qtf_queued_work[10m]) >= 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: Old tasks are waiting to be solved again.}

      - alert: QtfDiskFilling
        # Rewriting the database takes as much room again as it has.
        expr: >-
          qtf_state_free_bytes < qtf_state_bytes
          or predict_linear(qtf_state_free_bytes[6h], 24 * 3600) < 0
        for: 30m
        labels: {severity: critical}
        annotations: {summary: The state's disk is nearly full or will be within a day.}

      - alert: QtfManyFlaggedWorkers
        expr: sum without (flag) (qtf_flagged_workers) / qtf_workers > 0.1
        for: 30m
        labels: {severity: warning}
        annotations: {summary: Over a tenth of the workers are flagged.}

      - alert: QtfSourceFailed
        # A copy or a noisy source needs no repair.
        expr: qtf_flagged_workers{flag=~"stuck|inverted|drifting"} > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "A source is {{ $labels.flag }}."}

      - alert: QtfIntervalsTooNarrow
        # This suits the default level, 90%.
        expr: qtf_intervals_coverage < 0.8 and qtf_intervals_checked >= 50
        for: 30m
        labels: {severity: warning}
        annotations: {summary: The intervals have held under 80% of the known answers.}
