apiVersion: 1
providers:
  - name: topicserve
    type: file
    options:
      path: /etc/grafana/dashboards
