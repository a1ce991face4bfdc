# A whole Prometheus configuration for dsec. Paths are relative to this file.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: dsec
    authorization:
      # From: dsec key create --project root --role viewer
      credentials_file: dsec.key
    static_configs:
      # Every node, each at its own address and not behind a load balancer.
      - targets: ["127.0.0.1:7420"]
