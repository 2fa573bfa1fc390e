global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: authgr
    authorization:
      credentials_file: /run/secrets/api_key
    static_configs:
      - targets: ["authgr:8080"]
