apiVersion: 1
providers:
  - name: qtf-stream
    type: file
    options:
      path: /etc/grafana/dashboards
