# A whole configuration for a Prometheus on the broker's host. With a standby, list both brokers in the one job.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The alerts expect a name that starts with "updraft".
  - job_name: updraft
    static_configs:
      - targets: ["127.0.0.1:8470"]
