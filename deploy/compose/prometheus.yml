global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # Each replica, not the balancer: they count their own requests.
  - job_name: stepscope
    authorization:
      credentials_file: /run/secrets/prometheus-token
    dns_sd_configs:
      - names: [stepscoped]
        type: A
        port: 7421
