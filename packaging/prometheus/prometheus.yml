# For one file system. Put the output of `sheen dashboard --token MOUNT` in sheen.token, beside this
# file and readable only by Prometheus. For a standby MDS, add its address in both places.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - sheen.rules.yml

scrape_configs:
  - job_name: sheen
    authorization:
      credentials_file: sheen.token
    static_configs:
      - targets: ["127.0.0.1:7987"]

  # Each OST and each client, through the MDS.
  - job_name: sheen-daemons
    authorization:
      credentials_file: sheen.token
    http_sd_configs:
      - url: http://127.0.0.1:7987/metrics/targets
        authorization:
          type: Bearer  # Prometheus 2.42 has no default for it here
          credentials_file: sheen.token
