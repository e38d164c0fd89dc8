# One Sheen file system. Put the same file on every host as /etc/sheen/cluster.yaml, and run
# 'sheen up' on each. What is commented out is optional.
fsname: scratch
# key: /etc/sheen/scratch.key

mds:
  host: mds1
  device: /dev/disk/by-id/nvme-A
  # nids: [mds1@o2ib0, mds1@tcp0]
  # mount: /srv/scratch/mdt0

# database: host=db1,db2 dbname=sheen
# standbys:
#   - {host: mds2, directory: /var/lib/sheen/mdt0}

osts:
  - {host: oss1, index: 0, device: /dev/disk/by-id/nvme-B}
  - {host: oss1, index: 1, device: /dev/disk/by-id/nvme-C}
  - host: oss2
    index: 2
    directory: /data/ost2
    # size: 10T
    # domain: rack2
    # pools: [disk]

clients:
  - hosts: [mds1, gpu*]
    mount: /scratch
    # options: [cache=/local/sheen, client.read_ahead=64M]

# settings:
#   client:
#     cache_size: 4G
