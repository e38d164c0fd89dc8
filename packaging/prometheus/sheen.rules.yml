groups:
  - name: sheen
    rules:
      - alert: SheenMdsDown
        expr: max by (job) (up{job="sheen"}) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: No MDS answers
          description: Start the MDS. If it runs, check web.listen and the token.

      - alert: SheenTargetDown
        expr: sheen_target_up == 0 and sheen_target_drained == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.target }} is not up"
          description: >-
            Start its server, or see its log. If it is gone for good, run sheen ost fail.

      - alert: SheenFilesLost
        expr: sheen_lost_files > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} files have lost data"
          description: sheen find MOUNT --lost lists them. Restore or remove each.

      - alert: SheenDriveFailing
        expr: sheen_drive_failing == 1 and sheen_target_drained == 0
        labels: {severity: critical}
        annotations:
          summary: The drive of {{ $labels.target }} is failing
          description: sheen drives MOUNT says why, and what to do.

      - alert: SheenDriveWarning
        expr: sheen_drive_warning == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Something is amiss with the drive of {{ $labels.target }}
          description: sheen drives MOUNT says what.

      - alert: SheenDamagedBlocks
        expr: increase(sheen_drive_checksum_errors_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.target }} has read damaged blocks"
          description: Run sheen scrub MOUNT, and look at sheen drives MOUNT.

      - alert: SheenFilesDegraded
        expr: sheen_degraded_files > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} files lack some protection"
          description: >-
            Start the OSTs that are away, and stop no other. sheen status MOUNT shows the rebuild.

      - alert: SheenWorkStopped
        expr: sheen_stopped_work > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A drain or a rebuild cannot go on
          description: sheen status MOUNT says what stands in the way.

      - alert: SheenNoStandby
        expr: sheen_mds_standbys == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The MDS has no standby
          description: Mount the MDT on a second host.

      - alert: SheenRailDown
        expr: sheen_rail_up == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The rail {{ $labels.nid }} of {{ $labels.target }} has no link
          description: Check its cable and its switch.

      - alert: SheenTargetNearlyFull
        expr: sheen_target_used_bytes > 9 * sheen_target_available_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.target }} is over 90% full"
          description: Remove files or snapshots, add OSTs, or run sheen rebalance MOUNT.

      - alert: SheenPoolFillingUp
        expr: >-
          predict_linear(sheen_pool_available_bytes[6h], 86400) < 0 and sheen_pool_used_bytes >
          sheen_pool_available_bytes
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: At this rate the pool {{ $labels.pool }} is full within a day
          description: Remove files or snapshots, or add OSTs. sheen top MOUNT shows who writes.

      - alert: SheenVolumeNearlyFull
        expr: sheen_volume_used_bytes > 0.9 * sheen_volume_size_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Volume {{ $labels.volume }} is over 90% full
          description: sheen volume list MOUNT names it, and sheen volume set enlarges it.

      - alert: SheenClientsEvicted
        expr: increase(sheen_mds_evictions_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The MDS has evicted clients
          description: Its log names them. Check those nodes and their network.
