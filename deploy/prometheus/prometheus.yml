global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The alerts on a server that is down go by this job's name.
  - job_name: topicserve
    static_configs:
      - targets: ["server:9464"]
