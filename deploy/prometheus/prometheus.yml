# Scrapes a server on this machine: see docs/monitoring.md.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The alerts and the Grafana dashboard go by this name. List every replica.
  - job_name: stepscope
    static_configs:
      - targets: ["127.0.0.1:7421"]
    # With --tokens, a token that has the scope `read`:
    # authorization:
    #   credentials_file: stepscope.token
    # With --tls-cert:
    # scheme: https
    # tls_config:
    #   ca_file: tls.crt
