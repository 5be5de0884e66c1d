# For the Compose stack. docs/guides/operations.md has the job for Kubernetes.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: qtf
    static_configs:
      - targets: [engine:8000]
