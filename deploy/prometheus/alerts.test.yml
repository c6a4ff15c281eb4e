# promtool test rules alerts.test.yml
# Each case lists every alert that fires, so it also shows that the others do not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy service, with callers' own mistakes, a burst and an old failed job
    interval: 1m
    input_series:
      - &up { series: 'up{job="topicserve", instance="a"}', values: 1x600 }
      - series: &ok 'grpc_server_handled_total{job="topicserve", instance="a", grpc_service="topicserve.v1.TopicService", grpc_code="OK"}'
        values: 0+900x60
      - series: 'grpc_server_handled_total{job="topicserve", instance="a", grpc_service="topicserve.v1.TopicService", grpc_code="NotFound"}'
        values: 0+900x60
      - series: 'grpc_server_handled_total{job="topicserve", instance="a", grpc_service="another.Service", grpc_code="Internal"}'
        values: 0+900x60
      - { series: 'topicserve_shed_calls_total{job="topicserve"}', values: 0x26 500x33 }
      - { series: 'topicserve_store_up{job="topicserve", instance="a"}', values: 1x28 0 0 1x30 }
      - { series: 'topicserve_jobs{job="topicserve", state="failed"}', values: 3x60 }
      - { series: 'topicserve_jobs{job="topicserve", state="queued"}', values: 0x60 }
      - { series: 'topicserve_workers{job="topicserve"}', values: 0x60 }
      - { series: 'topicserve_worker_heartbeat_timestamp_seconds{job="topicserve"}', values: 0x60 }
    promql_expr_test:
      - { expr: &firing 'sum by (alertname, instance, model) (ALERTS{alertstate="firing"})', eval_time: 30m }

  - name: the only server stops
    interval: 1m
    input_series:
      - { series: 'up{job="topicserve", instance="a"}', values: 1x4 0x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 6m }
      - expr: *firing
        eval_time: 7m
        exp_samples: [{ labels: '{alertname="TopicserveDown"}', value: 1 }]

  - name: one of two servers stops
    interval: 1m
    input_series:
      - *up
      - { series: 'up{job="topicserve", instance="b"}', values: 0x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m }
      - expr: *firing
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="TopicserveReplicaDown", instance="b"}', value: 1 }]

  - name: an overload
    interval: 1m
    input_series:
      - *up
      - { series: *ok, values: 0+540x20 }
      - series: 'grpc_server_handled_total{job="topicserve", instance="a", grpc_service="topicserve.v1.TopicService", grpc_code="Unavailable"}'
        values: 0+60x20
      - { series: 'topicserve_shed_calls_total{job="topicserve"}', values: 0+60x20 }
      - { series: 'topicserve_stage_seconds_bucket{instance="a", stage="queue", le="1.0"}', values: 0+100x20 }
      - { series: 'topicserve_stage_seconds_bucket{instance="a", stage="queue", le="2.5"}', values: 0+540x20 }
      - { series: 'topicserve_stage_seconds_bucket{instance="a", stage="queue", le="+Inf"}', values: 0+540x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="TopicserveCallsFailing", instance="a"}', value: 1 }
          - { labels: '{alertname="TopicserveOverloaded"}', value: 1 }
          - { labels: '{alertname="TopicserveQueueSlow", instance="a"}', value: 1 }
    alert_rule_test:
      - alertname: TopicserveCallsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: topicserve, instance: a, severity: critical }
            exp_annotations: { summary: "10% of calls to a fail through no fault of the caller's." }

  - name: every call to one server times out, beside a busy healthy one
    interval: 1m
    input_series:
      - *up
      - { series: *ok, values: 0+9000x20 }
      - series: 'grpc_server_handled_total{job="topicserve", instance="b", grpc_service="topicserve.v1.TopicService", grpc_code="DeadlineExceeded"}'
        values: 0+2x20
    promql_expr_test:
      - expr: *firing
        eval_time: 7m
        exp_samples: [{ labels: '{alertname="TopicserveCallsFailing", instance="b"}', value: 1 }]

  - name: one of two models has no version that loads
    interval: 1m
    input_series:
      - *up
      - { series: 'topicserve_model_down{instance="a", model="news"}', values: 1x20 }
      - { series: 'topicserve_model_down{instance="a", model="papers"}', values: 0x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 1m }
      - expr: *firing
        eval_time: 2m
        exp_samples: [{ labels: '{alertname="TopicserveModelDown", instance="a", model="news"}', value: 1 }]

  - name: processes die
    interval: 1m
    input_series:
      - *up
      - { series: 'topicserve_process_restarts_total{instance="a"}', values: 0x4 1x4 2x4 3x4 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m }
      - expr: *firing
        eval_time: 16m
        exp_samples: [{ labels: '{alertname="TopicserveProcessesDying", instance="a"}', value: 1 }]

  - name: one server loses the store and the database, and another cannot load a version
    interval: 1m
    input_series:
      - *up
      - { series: 'topicserve_store_up{instance="a"}', values: 0x20 }
      - { series: 'topicserve_job_database_failures_total{instance="a"}', values: 0+6x20 }
      - { series: 'topicserve_live_version{instance="a", model="news"}', values: 1x20 }
      - { series: 'topicserve_live_version{instance="b", model="news"}', values: 2x20 }
      - { series: 'topicserve_live_version{instance="b", model="papers"}', values: 7x20 }
      - { series: 'topicserve_load_failures_total{instance="b", model="papers"}', values: 0+2x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="TopicserveStoreUnreachable", instance="a"}', value: 1 }
          - { labels: '{alertname="TopicserveJobDatabaseUnreachable", instance="a"}', value: 1 }
          - { labels: '{alertname="TopicserveVersionsDiffer", model="news"}', value: 1 }
          - { labels: '{alertname="TopicserveVersionNotLoading", model="papers"}', value: 1 }

  - name: the documents change after five hours, for a busy model and for a quiet one
    interval: 1m
    input_series:
      - *up
      - { series: 'topicserve_documents_total{model="news"}', values: 0+100x420 }
      - { series: 'topicserve_unknown_word_share_total{model="news"}', values: 0+20x300 6040+40x119 }
      - { series: 'topicserve_topic_drift{model="news"}', values: 0.1x300 0.4x119 }
      - { series: 'topicserve_documents_total{model="quiet"}', values: 0+1x420 }
      - { series: 'topicserve_unknown_word_share_total{model="quiet"}', values: 0x300 1+1x119 }
    promql_expr_test:
      - { expr: *firing, eval_time: 5h }
      - expr: *firing
        eval_time: 6h30m
        exp_samples:
          - { labels: '{alertname="TopicserveUnknownWordsRising", model="news"}', value: 1 }
          - { labels: '{alertname="TopicserveTopicDrift", model="news"}', value: 1 }

  - name: a job waits for a worker
    interval: 1m
    input_series:
      - *up
      - { series: 'topicserve_jobs{state="queued"}', values: 1x40 }
      - { series: topicserve_workers, values: 0x40 }
      - { series: topicserve_oldest_queued_job_seconds, values: 0+60x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 31m
        exp_samples:
          - { labels: '{alertname="TopicserveNoWorker"}', value: 1 }
          - { labels: '{alertname="TopicserveJobsWaiting"}', value: 1 }

  - name: a job fails, and the worker then hangs
    interval: 1m
    input_series:
      - *up
      - { series: 'topicserve_jobs{state="failed"}', values: 0x19 1x20 }
      - { series: topicserve_workers, values: 1x40 }
      - { series: topicserve_worker_heartbeat_timestamp_seconds, values: 0+60x20 1200x19 }
    promql_expr_test:
      - expr: *firing
        eval_time: 21m
        exp_samples: [{ labels: '{alertname="TopicserveJobFailed"}', value: 1 }]
      - expr: *firing
        eval_time: 36m
        exp_samples: [{ labels: '{alertname="TopicserveWorkerSilent"}', value: 1 }]
