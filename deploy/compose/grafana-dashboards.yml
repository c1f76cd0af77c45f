apiVersion: 1
providers:
  - name: Stepscope
    type: file
    options:
      path: /etc/grafana/dashboards
