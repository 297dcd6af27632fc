# Example Prometheus rules. They expect the nodes to be scraped as job "tlogfs".
groups:
  - name: tlogfs
    rules:
      - alert: TlogfsNodeDown
        expr: up{job="tlogfs"} == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is down; after its grace, its logs close"}
      - alert: TlogfsNoQuorum
        expr: tlogfs_quorum == 0
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot reach a majority"}
      - alert: TlogfsUnderReplicated
        expr: max by (job) (tlogfs_under_replicated_logs) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} logs are short of replicas"}
      - alert: TlogfsReplicaLagging
        expr: tlogfs_replica_lag_entries > 10000
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "a replica of a log led by {{ $labels.instance }} is not keeping up"}
      - alert: TlogfsSlowAppends
        expr: histogram_quantile(0.99, rate(tlogfs_append_duration_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "appends through {{ $labels.instance }} are slow"}
      - alert: TlogfsSlowDisk
        expr: histogram_quantile(0.99, rate(tlogfs_sync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "the disk of {{ $labels.instance }} is slow to sync"}
      - alert: TlogfsDiskFilling
        expr: tlogfs_disk_free_bytes / tlogfs_disk_size_bytes < 0.1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has less than a tenth of its disk left"}
      - alert: TlogfsForgottenPointer
        expr: tlogfs_pointer_held_bytes > 10 * 1024 ^ 3
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "a pointer holds {{ $value | humanize1024 }}B; `tlogfs status` names it"}
      - alert: TlogfsArchiveFailing
        expr: tlogfs_failing_copies > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "an archive or export led by {{ $labels.instance }} keeps failing"}
      - alert: TlogfsUnrepairedDamage
        expr: increase(tlogfs_unrepaired_damage_total[1h]) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} found damage that it could not repair"}
      - alert: TlogfsHistoriesDisagreed
        expr: max by (job) (tlogfs_history_conflicts) > 0
        labels: {severity: critical}
        annotations: {summary: "acknowledged changes may be only in data that a node has set aside; `tlogfs status` names it"}
      - alert: TlogfsNodePutBack
        expr: max by (job) (tlogfs_rollbacks) > 0
        labels: {severity: warning}
        annotations: {summary: "a node was started from an earlier copy of its data directory; `tlogfs status` names it"}
      - alert: TlogfsOutOfDescriptors
        expr: process_open_fds{job="tlogfs"} / process_max_fds > 0.8
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is near its limit of open files"}
      - alert: TlogfsCertificateExpiring
        expr: tlogfs_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations: {summary: "renew the certificate of {{ $labels.instance }} with `tlogfs certs`"}
