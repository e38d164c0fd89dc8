# Settings for the Sheen daemons and mounts of one host. Copy this to /etc/sheen/sheen.yaml, and
# take the '# ' off those that you change: each is shown with its default. The manual's settings.md
# has them all.
log:
  # level: info

net:
  # timeout: 10s

mds:
  # client_timeout: 15s
  # rebuild_delay: 10m
  # store_cache_size: 128M
  # drain_failing: 0

web:
  # listen: 127.0.0.1:7987

oss:
  # buffer_size: 128M
  # rebuild_share: 20

client:
  # cache_size: 256M
  # read_ahead: 16M
  # write_behind: 64M
  # job_variable: SLURM_JOB_ID
