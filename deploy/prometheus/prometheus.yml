# Scrapes one queue manager on this machine. See docs/reference/monitoring.md.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: keelq
    static_configs:
      # For a group, list every member.
      - targets: ["127.0.0.1:9157"]
    # With tens of thousands of queues, this keeps 3 series of each in place of 28:
    # params:
    #   queues: [brief]
    # Once the queue manager has users (docs/reference/monitoring.md has this one's rights):
    # basic_auth:
    #   username: prometheus
    #   password_file: /etc/prometheus/keelq.password
