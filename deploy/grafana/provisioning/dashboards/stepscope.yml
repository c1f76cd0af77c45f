apiVersion: 1
providers:
  - name: stepscope
    type: file
    options:
      # The folder that holds stepscope.json.
      path: /var/lib/grafana/dashboards
