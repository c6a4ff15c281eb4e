# docs/deployment.md says what to do about each. alerts.test.yml tests them.
groups:
  - name: topicserve-serving
    rules:
      - alert: TopicserveDown
        expr: absent(up{job="topicserve"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No topicserve server can be scraped.

      - alert: TopicserveReplicaDown
        expr: up{job="topicserve"} == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      # By server, since one that is stuck ends few calls beside the healthy ones.
      - alert: TopicserveCallsFailing
        expr: |
          sum by (job, instance) (rate(grpc_server_handled_total{grpc_service="topicserve.v1.TopicService",
            grpc_code=~"Internal|Unknown|DataLoss|Unavailable|DeadlineExceeded", grpc_method!="WatchJob"}[5m]))
          / sum by (job, instance) (rate(grpc_server_handled_total{grpc_service="topicserve.v1.TopicService"}[5m]))
          > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.instance }} fail through no fault of the caller's."

      - alert: TopicserveOverloaded
        expr: sum by (job) (rate(topicserve_shed_calls_total[2m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanize }} calls a second are being refused for want of capacity."

      # The wait, and not the whole call, whose time depends on how much the caller sends.
      - alert: TopicserveQueueSlow
        expr: |
          histogram_quantile(0.99,
            sum by (job, instance, le) (rate(topicserve_stage_seconds_bucket{stage="queue"}[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Calls wait for more than a second on {{ $labels.instance }}."

      - alert: TopicserveProcessesDying
        expr: increase(topicserve_process_restarts_total[30m]) > 2
        labels: { severity: warning }
        annotations:
          summary: "Server processes keep dying on {{ $labels.instance }}."

  - name: topicserve-models
    rules:
      - alert: TopicserveStoreUnreachable
        expr: topicserve_store_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot read the store, and could not start again without it."

      - alert: TopicserveModelDown
        expr: topicserve_model_down == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot answer for {{ $labels.model }}: no version of it loads."

      - alert: TopicserveVersionNotLoading
        expr: sum by (job, model) (increase(topicserve_load_failures_total[5m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "A version of {{ $labels.model }} does not load."

      - alert: TopicserveVersionsDiffer
        expr: max by (job, model) (topicserve_live_version) != min by (job, model) (topicserve_live_version)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Servers answer with different versions of {{ $labels.model }}."

      # Against the day before, since the usual share depends on the corpus.
      - alert: TopicserveUnknownWordsRising
        expr: |
          sum by (job, model) (rate(topicserve_unknown_word_share_total[1h]))
            / sum by (job, model) (rate(topicserve_documents_total[1h]))
          - sum by (job, model) (rate(topicserve_unknown_word_share_total[1d] offset 3h))
            / sum by (job, model) (rate(topicserve_documents_total[1d] offset 3h))
          > 0.1
          and sum by (job, model) (increase(topicserve_documents_total[1h])) > 200
        for: 30m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.model }} knows fewer of the words that it is sent than it did."

      - alert: TopicserveTopicDrift
        expr: max by (job, model) (topicserve_topic_drift) > 0.3
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "The topics of what {{ $labels.model }} is sent are unlike those it was trained on."

  - name: topicserve-jobs
    rules:
      - alert: TopicserveJobDatabaseUnreachable
        expr: increase(topicserve_job_database_failures_total[2m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot reach the job database."

      - alert: TopicserveNoWorker
        expr: max by (job) (topicserve_jobs{state=~"queued|running"}) > 0 and max by (job) (topicserve_workers) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Fine-tunes are waiting, and no worker is alive.

      - alert: TopicserveWorkerSilent
        expr: |
          time() - max by (job) (topicserve_worker_heartbeat_timestamp_seconds) > 300
          and max by (job) (topicserve_workers) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A worker is alive, but stuck or starved of CPU.

      - alert: TopicserveJobsWaiting
        expr: max by (job) (topicserve_oldest_queued_job_seconds) > 1800
        labels: { severity: warning }
        annotations:
          summary: "A fine-tune has been queued for {{ $value | humanizeDuration }}."

      - alert: TopicserveJobFailed
        expr: max by (job) (topicserve_jobs{state="failed"}) > max by (job) (topicserve_jobs{state="failed"} offset 15m)
        labels: { severity: info }
        annotations:
          summary: A fine-tune has failed.
