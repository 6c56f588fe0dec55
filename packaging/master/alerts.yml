# For Prometheus's `rule_files`.
groups:
  - name: bitdew
    rules:
      - alert: BitdewDown
        expr: up{job="bitdew"} == 0
        for: 5m
        annotations: {summary: "The master does not answer."}
      - alert: BitdewUnhealthy
        expr: bitdew_healthy == 0
        for: 2m
        annotations: {summary: "The {{ $labels.check }} check fails: run `bitdew doctor`."}
      - alert: BitdewDiskFills
        expr: predict_linear(bitdew_disk_free_bytes[6h], 86400) < 0
        for: 1h
        annotations: {summary: "At this rate the master's disk is full within a day."}
      - alert: BitdewJobsStalled
        expr: bitdew_jobs_stalled > 0
        for: 1h
        annotations: {summary: "A job gets no work done: `bitdew jobs` says what it waits for."}
      - alert: BitdewReplicasShort
        expr: bitdew_chunks_short > 0
        for: 6h
        annotations: {summary: "Data wants more replicas than there are hosts: see `bitdew ls`."}
      - alert: BitdewBudgetNearlySpent
        expr: bitdew_budget_spent > 0.9 * bitdew_budget
        annotations: {summary: "Nine tenths of the budget are spent."}
