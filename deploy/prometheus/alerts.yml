# Every replica reports every run, so the rules for runs first merge them.
groups:
  - name: stepscope-server
    rules:
      - alert: StepscopeDown
        expr: up{job="stepscope"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          description: Check that it runs, and that Prometheus has a good token and certificate.

      - alert: StepscopeStoreNotWritable
        expr: stepscope_store_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its store."
          description: Its log gives the cause. Jobs drop steps once their queues are full.

      - alert: StepscopeStoreFillingUp
        expr: |
          stepscope_store_free_bytes < 2 * stepscope_store_reserve_bytes
            or
          stepscope_store_free_bytes < stepscope_store_size_bytes / 4
            or
          predict_linear(stepscope_store_free_bytes[6h], 24 * 3600) < stepscope_store_reserve_bytes
            and stepscope_store_free_bytes < stepscope_store_size_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The volume of {{ $labels.instance }}'s store is filling up."
          description: Pushes stop at the reserve. Delete runs, shorten --retention or grow the volume.

      - alert: StepscopeStoreDamaged
        expr: stepscope_store_damaged == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The store of {{ $labels.instance }} has a broken page."
          description: Its log names the runs, and says what to do. Backups leave them out, so keep the last whole one.

      - alert: StepscopeClockInDoubt
        expr: abs(stepscope_clock_lead_seconds) > 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The clock of {{ $labels.instance }} is {{ $value | humanizeDuration }} from its store's calendar."
          description: Set the clock right. If it is right, as after long downtime, wait or restart with --confirm-date.

      - alert: StepscopeReloadFailing
        expr: stepscope_reload_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reload its {{ $labels.files }}."
          description: Its log gives the cause. A token or an authority with an error is refused, and a restart would fail.

      - alert: StepscopeRefusingPushes
        expr: |
          sum by (instance, reason) (rate(stepscope_push_rejections_total[5m]))
            / on (instance) group_left
          sum by (instance) (rate(stepscope_pushes_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses {{ $value | humanizePercentage }} of pushes: {{ $labels.reason }}."
          description: "`stepscope models` gives each model's last rejection."

      - alert: StepscopeSlowCommits
        expr: histogram_quantile(0.99, rate(stepscope_commit_duration_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One in a hundred commits on {{ $labels.instance }} takes over a second.
          description: Check the store's disk, or the database.

      - alert: StepscopeBacklog
        expr: min_over_time(stepscope_queue_length[5m]) > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.queue }} queue of {{ $labels.instance }} does not clear.
          description: Add cores or replicas.

      - alert: StepscopeQueriesFailing
        expr: |
          sum by (instance) (rate(stepscope_requests_total{method!="/readyz", code=~"internal|unknown|data_loss|unavailable|deadline_exceeded"}[5m]))
            /
          sum by (instance) (rate(stepscope_requests_total{method!~"/healthz|/readyz|/metrics"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.instance }} fail."
          description: stepscope_requests_total gives their methods and codes.

      - alert: StepscopeMemoryHigh
        expr: process_resident_memory_bytes / stepscope_memory_limit_bytes > 1.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds {{ $value | humanizePercentage }} of its --memory-limit."
          description: See stepscope_memory_bytes, and the number of connections.

      - alert: StepscopeRunsMissingFromMetrics
        expr: stepscope_metrics_dropped_runs > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} leaves {{ $value }} runs out of its metrics."
          description: No alert can fire for them. Raise --max-metric-series.

  - name: stepscope-runs
    rules:
      - alert: StepscopeRunHung
        expr: max by (model, run) (stepscope_run_state{state="hung"})
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }}/{{ $labels.run }} is hung."
          description: "`stepscope status` names the worker and its line."

      - alert: StepscopeRunFailed
        expr: |
          max by (model, run) (stepscope_run_incident{kind=~"failure|hang"})
            unless on (model, run) stepscope_run_state{state=~"hung|finished"}
        # After a server was away, runs are silent until they are heard again.
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }}/{{ $labels.run }} has failed, been killed or fallen silent."
          description: "`stepscope status` names the first worker to die."

      - alert: StepscopeRunSlowedDown
        expr: |
          max by (model, run) (stepscope_run_step_time_seconds{statistic="p50"})
            /
          max by (model, run) (quantile_over_time(0.5, stepscope_run_step_time_seconds{statistic="p50"}[6h])) - 1 > 0.2
            unless on (model, run) stepscope_run_state{state="finished"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }}/{{ $labels.run }} is {{ $value | humanizePercentage }} slower than it has been."
          description: "`stepscope shifts` says when it changed, and which ops did."

      - alert: StepscopeStraggler
        expr: |
          max by (model, run, worker) (stepscope_run_straggler_slowdown_ratio) > 0.1
            unless on (model, run) stepscope_run_state{state="finished"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.worker }} of {{ $labels.model }}/{{ $labels.run }} is {{ $value | humanizePercentage }} slower than its peers."
          description: "`stepscope stragglers` gives the cause."

      - alert: StepscopeWorkerStopped
        expr: |
          max by (model, run) (stepscope_run_stopped_workers) > 0
            unless on (model, run) stepscope_run_state{state!="running"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }}/{{ $labels.run }} goes on without {{ $value }} of its workers."
          description: "`stepscope stragglers` names them."

      - alert: StepscopeInputBound
        expr: |
          max by (model, run) (stepscope_run_breakdown_seconds{part="input"})
            /
          sum by (model, run) (max by (model, run, part) (stepscope_run_breakdown_seconds)) > 0.2
            unless on (model, run) stepscope_run_state{state="finished"}
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.model }}/{{ $labels.run }} waits for input for {{ $value | humanizePercentage }} of each step."
          description: "`stepscope doctor` says what to do."

      - alert: StepscopeRunSilent
        expr: |
          time() - max by (model, run) (stepscope_run_last_push_timestamp_seconds) > 15 * 60
            unless on (model, run) stepscope_run_state
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.model }}/{{ $labels.run }} has not pushed for 15 minutes."
          description: It sends no heartbeats, so it may have hung, crashed or finished.
