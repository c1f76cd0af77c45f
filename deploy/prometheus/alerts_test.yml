# promtool test rules alerts_test.yml
# Each alert fires for what is ill, and not for its healthy neighbour.
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="stepscope", instance="ill"}', values: 0+0x30}
      - {series: 'up{job="stepscope", instance="well"}', values: 1+0x30}
      - {series: 'stepscope_store_writable{instance="ill"}', values: 0+0x30}
      - {series: 'stepscope_store_writable{instance="well"}', values: 1+0x30}
      - {series: 'stepscope_store_damaged{instance="ill"}', values: 1+0x30}
      - {series: 'stepscope_store_damaged{instance="well"}', values: 0+0x28 1 1}
      - {series: 'stepscope_clock_lead_seconds{instance="ill"}', values: 31536000+0x30}
      - {series: 'stepscope_clock_lead_seconds{instance="well"}', values: 7200+0x30}
      - {series: 'stepscope_reload_failing{instance="ill", files="tokens"}', values: 1+0x30}
      - {series: 'stepscope_reload_failing{instance="well", files="tokens"}', values: 0+0x28 1 1}
      - {series: 'stepscope_pushes_total{instance="ill", outcome="committed"}', values: 0+90x30}
      - {series: 'stepscope_pushes_total{instance="ill", outcome="rejected"}', values: 0+10x30}
      - {series: 'stepscope_push_rejections_total{instance="ill", reason="max-labels"}', values: 0+10x30}
      - {series: 'stepscope_pushes_total{instance="well", outcome="committed"}', values: 0+1000x30}
      - {series: 'stepscope_push_rejections_total{instance="well", reason="max-labels"}', values: 0+1x30}
      - {series: 'stepscope_commit_duration_seconds_bucket{instance="ill", le="1"}', values: 0+90x30}
      - {series: 'stepscope_commit_duration_seconds_bucket{instance="ill", le="10"}', values: 0+100x30}
      - {series: 'stepscope_commit_duration_seconds_bucket{instance="ill", le="+Inf"}', values: 0+100x30}
      - {series: 'stepscope_commit_duration_seconds_bucket{instance="well", le="1"}', values: 0+100x30}
      - {series: 'stepscope_commit_duration_seconds_bucket{instance="well", le="+Inf"}', values: 0+100x30}
      - {series: 'stepscope_queue_length{instance="ill", queue="decode"}', values: 500+0x30}
      - {series: 'stepscope_queue_length{instance="well", queue="decode"}', values: 500+0x26 0 500+0x2}
      - {series: 'stepscope_requests_total{instance="ill", method="GetOp", code="ok"}', values: 0+3x30}
      - {series: 'stepscope_requests_total{instance="ill", method="GetOp", code="unavailable"}', values: 0+1x30}
      - {series: 'stepscope_requests_total{instance="ill", method="/healthz", code="ok"}', values: 0+100x30}
      - {series: 'stepscope_requests_total{instance="well", method="GetOp", code="not_found"}', values: 0+9x30}
      - {series: 'stepscope_requests_total{instance="well", method="/readyz", code="unavailable"}', values: 0+9x30}
      - {series: 'process_resident_memory_bytes{instance="ill"}', values: 150+0x30}
      - {series: 'process_resident_memory_bytes{instance="well"}', values: 110+0x30}
      - {series: 'stepscope_memory_limit_bytes{instance="ill"}', values: 100+0x30}
      - {series: 'stepscope_memory_limit_bytes{instance="well"}', values: 100+0x30}
      - {series: 'stepscope_metrics_dropped_runs{instance="ill"}', values: 3+0x30}
      - {series: 'stepscope_metrics_dropped_runs{instance="well"}', values: 0+0x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="StepscopeDown", instance="ill"}', value: 1}
          - {labels: '{alertname="StepscopeStoreNotWritable", instance="ill"}', value: 1}
          - {labels: '{alertname="StepscopeStoreDamaged", instance="ill"}', value: 1}
          - {labels: '{alertname="StepscopeClockInDoubt", instance="ill"}', value: 1}
          - {labels: '{alertname="StepscopeReloadFailing", instance="ill"}', value: 1}
          - {labels: '{alertname="StepscopeRefusingPushes", instance="ill"}', value: 1}
          - {labels: '{alertname="StepscopeSlowCommits", instance="ill"}', value: 1}
          - {labels: '{alertname="StepscopeBacklog", instance="ill"}', value: 1}
          - {labels: '{alertname="StepscopeQueriesFailing", instance="ill"}', value: 1}
          - {labels: '{alertname="StepscopeMemoryHigh", instance="ill"}', value: 1}
          - {labels: '{alertname="StepscopeRunsMissingFromMetrics", instance="ill"}', value: 1}

  - interval: 1m
    input_series:
      - {series: 'stepscope_store_size_bytes{instance="crowded-out"}', values: 10+0x30}
      - {series: 'stepscope_store_free_bytes{instance="crowded-out"}', values: 150+0x30}
      - {series: 'stepscope_store_reserve_bytes{instance="crowded-out"}', values: 100+0x30}
      - {series: 'stepscope_store_size_bytes{instance="large"}', values: 9000+0x30}
      - {series: 'stepscope_store_free_bytes{instance="large"}', values: 2000+0x30}
      - {series: 'stepscope_store_reserve_bytes{instance="large"}', values: 100+0x30}
      - {series: 'stepscope_store_size_bytes{instance="growing"}', values: 9000+10x30}
      - {series: 'stepscope_store_free_bytes{instance="growing"}', values: 9000-10x30}
      - {series: 'stepscope_store_reserve_bytes{instance="growing"}', values: 100+0x30}
      - {series: 'stepscope_store_size_bytes{instance="well"}', values: 9000+1x30}
      - {series: 'stepscope_store_free_bytes{instance="well"}', values: 9000-1x30}
      - {series: 'stepscope_store_reserve_bytes{instance="well"}', values: 100+0x30}
      - {series: 'stepscope_store_size_bytes{instance="young"}', values: 0+100x30}
      - {series: 'stepscope_store_free_bytes{instance="young"}', values: 90000-100x30}
      - {series: 'stepscope_store_reserve_bytes{instance="young"}', values: 100+0x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="StepscopeStoreFillingUp", instance="crowded-out"}', value: 1}
          - {labels: '{alertname="StepscopeStoreFillingUp", instance="large"}', value: 1}
          - {labels: '{alertname="StepscopeStoreFillingUp", instance="growing"}', value: 1}

  # Two replicas report the ill run, which must give one alert of each kind.
  - interval: 1m
    input_series:
      - {series: 'stepscope_run_step_time_seconds{instance="a", model="m", run="ill", statistic="p50"}', values: 1+0x44 1.5+0x15}
      - {series: 'stepscope_run_step_time_seconds{instance="b", model="m", run="ill", statistic="p50"}', values: 1+0x44 1.5+0x15}
      - {series: 'stepscope_run_step_time_seconds{instance="a", model="m", run="well", statistic="p50"}', values: 1+0x44 1.1+0x15}
      - {series: 'stepscope_run_straggler_slowdown_ratio{instance="a", model="m", run="ill", worker="w3"}', values: 0.3+0x60}
      - {series: 'stepscope_run_straggler_slowdown_ratio{instance="b", model="m", run="ill", worker="w3"}', values: 0.3+0x60}
      - {series: 'stepscope_run_straggler_slowdown_ratio{instance="a", model="m", run="well", worker="w3"}', values: 0.06+0x60}
      - {series: 'stepscope_run_stopped_workers{instance="a", model="m", run="ill"}', values: 1+0x60}
      - {series: 'stepscope_run_stopped_workers{instance="b", model="m", run="ill"}', values: 1+0x60}
      - {series: 'stepscope_run_stopped_workers{instance="a", model="m", run="well"}', values: 0+0x60}
      - {series: 'stepscope_run_breakdown_seconds{instance="a", model="m", run="ill", part="input"}', values: 3+0x60}
      - {series: 'stepscope_run_breakdown_seconds{instance="b", model="m", run="ill", part="input"}', values: 3+0x60}
      - {series: 'stepscope_run_breakdown_seconds{instance="a", model="m", run="ill", part="compute"}', values: 7+0x60}
      - {series: 'stepscope_run_breakdown_seconds{instance="b", model="m", run="ill", part="compute"}', values: 7+0x60}
      - {series: 'stepscope_run_breakdown_seconds{instance="a", model="m", run="well", part="input"}', values: 1+0x60}
      - {series: 'stepscope_run_breakdown_seconds{instance="a", model="m", run="well", part="compute"}', values: 9+0x60}
      - {series: 'stepscope_run_last_push_timestamp_seconds{instance="a", model="m", run="ill"}', values: 60+0x60}
      - {series: 'stepscope_run_last_push_timestamp_seconds{instance="b", model="m", run="ill"}', values: 60+0x60}
      - {series: 'stepscope_run_last_push_timestamp_seconds{instance="a", model="m", run="well"}', values: 0+60x60}
    promql_expr_test:
      - expr: count by (alertname, run) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="StepscopeRunSlowedDown", run="ill"}', value: 1}
          - {labels: '{alertname="StepscopeStraggler", run="ill"}', value: 1}
          - {labels: '{alertname="StepscopeWorkerStopped", run="ill"}', value: 1}
          - {labels: '{alertname="StepscopeInputBound", run="ill"}', value: 1}
          - {labels: '{alertname="StepscopeRunSilent", run="ill"}', value: 1}
    alert_rule_test:
      - alertname: StepscopeStraggler
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, model: m, run: ill, worker: w3}
            exp_annotations:
              summary: w3 of m/ill is 30% slower than its peers.
              description: "`stepscope stragglers` gives the cause."

  # Runs with heartbeats. The one that finished has every other sign of illness.
  - interval: 1m
    input_series:
      - {series: 'stepscope_run_state{instance="a", model="m", run="hung", state="hung"}', values: 1+0x60}
      - {series: 'stepscope_run_state{instance="b", model="m", run="hung", state="hung"}', values: 1+0x60}
      - {series: 'stepscope_run_incident{instance="a", model="m", run="hung", kind="hang"}', values: 1+0x60}
      - {series: 'stepscope_run_stopped_workers{instance="a", model="m", run="hung"}', values: 1+0x60}
      - {series: 'stepscope_run_state{instance="a", model="m", run="dead", state="killed"}', values: 1+0x60}
      - {series: 'stepscope_run_incident{instance="a", model="m", run="dead", kind="failure"}', values: 1+0x60}
      - {series: 'stepscope_run_state{instance="a", model="m", run="cancelled", state="killed"}', values: 1+0x60}
      - {series: 'stepscope_run_state{instance="a", model="m", run="lessened", state="running"}', values: 1+0x60}
      - {series: 'stepscope_run_stopped_workers{instance="a", model="m", run="lessened"}', values: 1+0x60}
      - {series: 'stepscope_run_state{instance="a", model="m", run="done", state="finished"}', values: 1+0x60}
      - {series: 'stepscope_run_step_time_seconds{instance="a", model="m", run="done", statistic="p50"}', values: 1+0x44 1.5+0x15}
      - {series: 'stepscope_run_straggler_slowdown_ratio{instance="a", model="m", run="done", worker="w3"}', values: 0.3+0x60}
      - {series: 'stepscope_run_stopped_workers{instance="a", model="m", run="done"}', values: 1+0x60}
      - {series: 'stepscope_run_breakdown_seconds{instance="a", model="m", run="done", part="input"}', values: 3+0x60}
      - {series: 'stepscope_run_last_push_timestamp_seconds{instance="a", model="m", run="done"}', values: 60+0x60}
    promql_expr_test:
      - expr: count by (alertname, run) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="StepscopeRunHung", run="hung"}', value: 1}
          - {labels: '{alertname="StepscopeRunFailed", run="dead"}', value: 1}
          - {labels: '{alertname="StepscopeWorkerStopped", run="lessened"}', value: 1}
