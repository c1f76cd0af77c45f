apiVersion: 1
providers:
  - name: stepscope
    type: file
    options:
      # The folder that holds stepscope.json.
      path: /etc/grafana/dashboards
