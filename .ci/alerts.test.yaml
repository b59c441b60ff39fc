# A sick server raises every alert, and a well one none. Its database b is up, but takes no writes.
rule_files: [../deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'tao_ready{instance="sick"}', values: 0+0x30 }
      - { series: 'tao_ready{instance="well"}', values: 1+0x30 }
      - { series: 'tao_peer_up{instance="sick",role="leader"}', values: 0+0x30 }
      - { series: 'tao_peer_up{instance="well",role="leader"}', values: 1+0x30 }
      - { series: 'tao_database_up{instance="sick"}', values: 0+0x30 }
      - { series: 'tao_database_up{instance="well"}', values: 1+0x30 }
      - { series: 'tao_database_up{instance="sick",database="b"}', values: 1+0x30 }
      - { series: 'tao_database_writable{instance="sick",database="b"}', values: 0+0x30 }
      - { series: 'tao_database_writable{instance="well"}', values: 1+0x30 }
      - { series: 'tao_stream_lag_seconds{instance="sick"}', values: 60+0x30 }
      - { series: 'tao_stream_lag_seconds{instance="well"}', values: 0.2+0x30 }
      - { series: 'tao_replica_lag_seconds{instance="sick"}', values: 60+0x30 }
      - { series: 'tao_replica_lag_seconds{instance="well"}', values: 0.2+0x30 }
      - { series: 'tao_sync_lag_seconds{instance="sick"}', values: 60+0x30 }
      - { series: 'tao_sync_lag_seconds{instance="well"}', values: 0.2+0x30 }
      - { series: 'tao_pending_repairs{instance="sick"}', values: 3+0x30 }
      - { series: 'tao_pending_repairs{instance="well"}', values: 0+0x30 }
      - { series: 'tao_refusals_total{instance="sick",reason="STORE_FAULT"}', values: 0+1x30 }
      - { series: 'tao_refusals_total{instance="well",reason="STORE_FAULT"}', values: 4+0x30 }
      - { series: 'tao_refusals_total{instance="sick",reason="OVERLOADED"}', values: 0+600x30 }
      - { series: 'tao_refusals_total{instance="well",reason="OVERLOADED"}', values: 0+1x30 }
      - { series: 'tao_refusals_total{instance="sick",reason="UNAUTHENTICATED"}', values: 0+600x30 }
      - { series: 'tao_refusals_total{instance="well",reason="UNAUTHENTICATED"}', values: 0+1x30 }
      - { series: 'tao_connections_dropped_total{instance="sick",cause="limit"}', values: 0+1x30 }
      - { series: 'tao_connections_dropped_total{instance="well",cause="limit"}', values: 0+0x30 }
      - { series: 'tao_hits_total{instance="sick",server="follower"}', values: 0+6000x30 }
      - { series: 'tao_hits_total{instance="well",server="follower"}', values: 0+60000x30 }
      - { series: 'tao_misses_total{instance="sick",server="follower"}', values: 0+6000x30 }
      - { series: 'tao_misses_total{instance="well",server="follower"}', values: 0+6000x30 }
      - { series: 'tao_evictions_total{instance="sick",server="follower"}', values: 0+6000x30 }
      - { series: 'tao_evictions_total{instance="well",server="follower"}', values: 0+6000x30 }
      - { series: 'tao_wait_seconds_bucket{instance="sick",kind="miss",le="0.25"}', values: 0+10x30 }
      - { series: 'tao_wait_seconds_bucket{instance="well",kind="miss",le="0.25"}', values: 0+100x30 }
      - { series: 'tao_wait_seconds_bucket{instance="sick",kind="miss",le="2.5"}', values: 0+100x30 }
      - { series: 'tao_wait_seconds_bucket{instance="well",kind="miss",le="2.5"}', values: 0+100x30 }
      - { series: 'tao_wait_seconds_bucket{instance="sick",kind="miss",le="+Inf"}', values: 0+100x30 }
      - { series: 'tao_wait_seconds_bucket{instance="well",kind="miss",le="+Inf"}', values: 0+100x30 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{instance="sick"}', value: 14 }]
