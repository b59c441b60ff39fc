# Prometheus rules. Scrape each server's admin port in a job named tao.
groups:
  - name: tao
    rules:
      - alert: TaoServerDown
        expr: up{job="tao"} == 0 or tao_ready == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer, or is not ready"

      - alert: TaoFollowerCutOff
        expr: max by (instance) (tao_peer_up{role="leader"}) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} reaches no leader, so its misses and writes fail"

      - alert: TaoDatabaseDown
        expr: tao_database_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot use database {{ $labels.database }}"

      - alert: TaoDatabaseTakesNoWrites
        expr: tao_database_writable == 0 and tao_database_up == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "Writes of {{ $labels.instance }} to database {{ $labels.database }} fail; its log says why"

      - alert: TaoStoreFaults
        expr: increase(tao_refusals_total{reason="STORE_FAULT"}[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "A database rejects statements of {{ $labels.instance }}, or holds unreadable rows"

      - alert: TaoStreamLag
        expr: tao_stream_lag_seconds > 10
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} may serve stale data"

      - alert: TaoReplicaLag
        expr: tao_replica_lag_seconds > 10
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The replica of {{ $labels.database }} at {{ $labels.instance }} is behind"

      - alert: TaoOverloaded
        expr: rate(tao_refusals_total{reason="OVERLOADED"}[5m]) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refuses calls for want of capacity"

      - alert: TaoLowHitRate
        # Only while it evicts, since more memory would not help otherwise.
        expr: |
          sum by (instance) (rate(tao_misses_total{server="follower"}[10m]))
            > 0.25 * sum by (instance) (rate(tao_hits_total{server="follower"}[10m]))
          and sum by (instance) (rate(tao_evictions_total{server="follower"}[10m])) > 10
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} hits on under 80% of reads, and is short of memory"

      - alert: TaoSlowMisses
        expr: histogram_quantile(0.99, rate(tao_wait_seconds_bucket{kind="miss"}[5m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One miss in a hundred takes over 500 ms on {{ $labels.instance }}"

      - alert: TaoRepairsPending
        expr: tao_pending_repairs > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Inverse associations from database {{ $labels.database }} cannot be finished"

      - alert: TaoCommitsOverdue
        expr: tao_overdue_commits > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Commits in database {{ $labels.database }} cannot be finished, and keep their items locked"

      - alert: TaoKeysRefused
        expr: rate(tao_refusals_total{reason=~"UNAUTHENTICATED|PERMISSION_DENIED"}[5m]) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refuses callers as {{ $labels.reason }}"

      - alert: TaoConnectionLimit
        expr: increase(tao_connections_dropped_total{cause="limit"}[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has reached its limit of connections"

      - alert: TaoSyncLag
        expr: tao_sync_lag_seconds > 30
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The sync at {{ $labels.instance }} is {{ $value | humanizeDuration }} behind; see `tao sync status`"
