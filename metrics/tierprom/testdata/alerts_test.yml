# For promtool test rules. Samples and evaluations are a minute apart, as in a default Prometheus.
# In each case instance a has the fault, b has it for a moment, and c never.
rule_files: [../alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'tiercache_redis_up{instance="a"}', values: 1 1 0x5 1x5}
      - {series: 'tiercache_bus_up{instance="a"}', values: 1 1 0x5 1x5}
      - {series: 'tiercache_redis_up{instance="b"}', values: 1 1 1 0 1x9}
      - {series: 'tiercache_redis_up{instance="c"}', values: 1x13}
    alert_rule_test:
      - {alertname: TiercacheRedisDown, eval_time: 2m}
      - alertname: TiercacheRedisDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "a cannot use Redis, so the database takes its L1 misses."}
      - {alertname: TiercacheBusDown, eval_time: 5m} # one fault, one alert
      - {alertname: TiercacheRedisDown, eval_time: 8m}

  - interval: 1m
    input_series:
      - {series: 'tiercache_redis_up{instance="a"}', values: 1x13}
      - {series: 'tiercache_bus_up{instance="a"}', values: 1 1 0x5 1x5}
      - {series: 'tiercache_redis_up{instance="b"}', values: 1x13}
      - {series: 'tiercache_bus_up{instance="b"}', values: 1 1 1 0 1x9}
    alert_rule_test:
      - alertname: TiercacheBusDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a hears no invalidations, so every read goes to Redis."}
      - {alertname: TiercacheBusDown, eval_time: 8m}

  - interval: 1m
    input_series:
      - {series: 'tiercache_invalidations_deferred{instance="a"}', values: 0 0 4x5 0x5}
      - {series: 'tiercache_invalidations_deferred{instance="b"}', values: 0 0 0 9 0x9}
      - {series: 'tiercache_invalidations_deferred{instance="c"}', values: 0x13}
    alert_rule_test:
      - alertname: TiercacheInvalidationsDeferred
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a holds invalidations for Redis. A restart would lose them."}
      - {alertname: TiercacheInvalidationsDeferred, eval_time: 8m}

  # Instance c hears nothing, which has its own alert. Instance d has no Cluster.
  - interval: 1m
    input_series:
      - {series: 'tiercache_log_behind{instance="a",master="m:1"}', values: 0 0 40x5 0x5}
      - {series: 'tiercache_log_behind{instance="a",master="m:2"}', values: 0x13}
      - {series: 'tiercache_log_behind{instance="b",master="m:1"}', values: 0 0 0 3 9 1 0x7}
      - {series: 'tiercache_log_behind{instance="c",master="m:1"}', values: 40x13}
      - {series: 'tiercache_log_behind{instance="d"}', values: 0 0 40x5 0x5}
      - {series: 'tiercache_bus_up{instance="a"}', values: 1x13}
      - {series: 'tiercache_bus_up{instance="b"}', values: 1x13}
      - {series: 'tiercache_bus_up{instance="c"}', values: 0x13}
      - {series: 'tiercache_bus_up{instance="d"}', values: 1x13}
    alert_rule_test:
      - {alertname: TiercacheInstanceBehind, eval_time: 4m}
      - alertname: TiercacheInstanceBehind
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: a, master: "m:1", severity: warning}
            exp_annotations: {summary: "a stays behind the invalidations that Redis has published, so it may serve old values."}
          - exp_labels: {instance: d, severity: warning}
            exp_annotations: {summary: "d stays behind the invalidations that Redis has published, so it may serve old values."}
      - {alertname: TiercacheInstanceBehind, eval_time: 8m}

  # Two instances replay one loss, and the third did so long ago.
  - interval: 1m
    input_series:
      - {series: 'tiercache_invalidations_replayed_total{job="game",instance="a"}', values: 0 0 9x20}
      - {series: 'tiercache_invalidations_replayed_total{job="game",instance="b"}', values: 0 0 1x20}
      - {series: 'tiercache_invalidations_replayed_total{job="shop",instance="c"}', values: 5x22}
    alert_rule_test:
      - {alertname: TiercacheRedisLostWrites, eval_time: 1m}
      - alertname: TiercacheRedisLostWrites
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: game, severity: warning}
            exp_annotations: {summary: "Redis has lost writes. Their invalidations were replayed, but NoLoader values stored then are gone."}
      - {alertname: TiercacheRedisLostWrites, eval_time: 20m}

  - interval: 1m
    input_series:
      - {series: 'tiercache_load_errors_total{instance="a",cache="player"}', values: 0+3x10 30x10}
      - {series: 'tiercache_load_errors_total{instance="b",cache="player"}', values: 0 50x20}
      - {series: 'tiercache_load_errors_total{instance="c",cache="player"}', values: 7x21}
    alert_rule_test:
      - {alertname: TiercacheLoaderFailing, eval_time: 5m}
      - alertname: TiercacheLoaderFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, cache: player, severity: warning}
            exp_annotations: {summary: "The loader of player keeps failing on a."}
      - {alertname: TiercacheLoaderFailing, eval_time: 16m}

  - interval: 1m
    input_series:
      - {series: 'tiercache_load_shed_total{instance="a",cache="player"}', values: 0+3x10 30x10}
      - {series: 'tiercache_load_shed_total{instance="b",cache="player"}', values: 0 50x20}
      - {series: 'tiercache_load_shed_total{instance="c",cache="player"}', values: 7x21}
    alert_rule_test:
      - {alertname: TiercacheLoadsShed, eval_time: 5m}
      - alertname: TiercacheLoadsShed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, cache: player, severity: critical}
            exp_annotations: {summary: "a keeps refusing loads of player."}
      - {alertname: TiercacheLoadsShed, eval_time: 16m}

  - interval: 1m
    input_series:
      - {series: 'tiercache_filter_over_capacity{instance="a",cache="player"}', values: 1x70}
      - {series: 'tiercache_filter_over_capacity{instance="b",cache="player"}', values: 0x30 1x39}
      - {series: 'tiercache_filter_over_capacity{instance="c",cache="player"}', values: 0x70}
    alert_rule_test:
      - {alertname: TiercacheFilterOverCapacity, eval_time: 59m}
      - alertname: TiercacheFilterOverCapacity
        eval_time: 60m
        exp_alerts:
          - exp_labels: {instance: a, cache: player, severity: info}
            exp_annotations: {summary: "The filter of player holds more keys than its Capacity."}

  # Instance c has lost all of Redis, which has its own alert.
  - interval: 1m
    input_series:
      - {series: 'tiercache_redis_up{instance="a"}', values: 1x13}
      - {series: 'tiercache_redis_master_down{instance="a",master="m:1"}', values: _ _ 1x5 stale}
      - {series: 'tiercache_redis_up{instance="b"}', values: 1x13}
      - {series: 'tiercache_redis_master_down{instance="b",master="m:1"}', values: _ _ 1 stale}
      - {series: 'tiercache_redis_up{instance="c"}', values: 0x13}
      - {series: 'tiercache_redis_master_down{instance="c",master="m:1"}', values: 1x13}
    alert_rule_test:
      - {alertname: TiercacheMasterDown, eval_time: 2m}
      - alertname: TiercacheMasterDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: a, master: "m:1", severity: critical}
            exp_annotations: {summary: "a cannot use the master m:1, so the database takes its keys' L1 misses."}
      - {alertname: TiercacheMasterDown, eval_time: 8m}

  - interval: 1m
    input_series:
      - {series: 'tiercache_mismatches_total{instance="a",cache="player"}', values: 0 0 1x20}
      - {series: 'tiercache_mismatches_total{instance="b",cache="player"}', values: 0x22}
      - {series: 'tiercache_mismatches_total{instance="a",cache="guild"}', values: 5x22}
    alert_rule_test:
      - {alertname: TiercacheMismatch, eval_time: 1m}
      - alertname: TiercacheMismatch
        eval_time: 2m
        exp_alerts:
          - exp_labels: {cache: player, severity: warning}
            exp_annotations: {summary: "player has served a value that differs from the database. Some write does not invalidate it."}
      - {alertname: TiercacheMismatch, eval_time: 20m}

  - interval: 1m
    input_series:
      - {series: 'tiercache_bypassed{instance="a",cache="player"}', values: 1x35 0x5}
      - {series: 'tiercache_bypassed{instance="b",cache="player"}', values: 1x35 0x5}
      - {series: 'tiercache_bypassed{instance="a",cache="guild"}', values: 0x20 1x10 0x9}
    alert_rule_test:
      - {alertname: TiercacheBypassed, eval_time: 29m}
      - alertname: TiercacheBypassed
        eval_time: 30m
        exp_alerts:
          - exp_labels: {cache: player, severity: warning}
            exp_annotations: {summary: "player has been bypassed for 30 minutes, and the database takes all its reads."}
      - {alertname: TiercacheBypassed, eval_time: 36m}

  # Feed a dies. Feed b passes from one instance to the other, with a gap.
  - interval: 1m
    input_series:
      - {series: 'tiercache_feed_following{instance="1",kind="postgres",origin="a"}', values: 1 1 0x5 1x5}
      - {series: 'tiercache_feed_following{instance="2",kind="postgres",origin="a"}', values: 0x13}
      - {series: 'tiercache_feed_following{instance="1",kind="postgres",origin="b"}', values: 1 1 0x11}
      - {series: 'tiercache_feed_following{instance="2",kind="postgres",origin="b"}', values: 0 0 0 1x10}
    alert_rule_test:
      - {alertname: TiercacheFeedDead, eval_time: 2m}
      - alertname: TiercacheFeedDead
        eval_time: 4m
        exp_alerts:
          - exp_labels: {kind: postgres, origin: a, severity: critical}
            exp_annotations: {summary: "No instance follows the postgres feed a, so changed rows stay cached."}
      - {alertname: TiercacheFeedDead, eval_time: 8m}

  # One of two feeds on a database dies.
  - interval: 1m
    input_series:
      - {series: 'tiercache_feed_following{instance="1",feed="wallets",kind="postgres",origin="a"}', values: 0x5}
      - {series: 'tiercache_feed_following{instance="1",feed="guilds",kind="postgres",origin="a"}', values: 1x5}
    alert_rule_test:
      - alertname: TiercacheFeedDead
        eval_time: 4m
        exp_alerts:
          - exp_labels: {feed: wallets, kind: postgres, origin: a, severity: critical}
            exp_annotations: {summary: "No instance follows the postgres feed a, so changed rows stay cached."}

  - interval: 1m
    input_series:
      - {series: 'tiercache_feed_lag_seconds{instance="1",kind="binlog",origin="a"}', values: 0 40+60x6 0x5}
      - {series: 'tiercache_feed_lag_seconds{instance="2",kind="binlog",origin="a"}', values: 0x13}
      - {series: 'tiercache_feed_lag_seconds{instance="1",kind="binlog",origin="b"}', values: 1x5 90 1x6}
    alert_rule_test:
      - alertname: TiercacheFeedLate
        eval_time: 6m
        exp_alerts:
          - exp_labels: {kind: binlog, origin: a, severity: warning}
            exp_annotations: {summary: "The binlog feed a is over 30 s behind."}
      - {alertname: TiercacheFeedLate, eval_time: 8m}

  # One unreadable message is enough, since its rows may be stale.
  - interval: 1m
    input_series:
      - {series: 'tiercache_feed_unreadable_total{instance="1",kind="stream",origin="a"}', values: 0 0 1x20}
      - {series: 'tiercache_feed_unreadable_total{instance="1",kind="stream",origin="c"}', values: 5x22}
    alert_rule_test:
      - alertname: TiercacheFeedUnreadable
        eval_time: 3m
        exp_alerts:
          - exp_labels: {kind: stream, origin: a, severity: warning}
            exp_annotations: {summary: "The stream feed a met changes that it cannot read."}
      - {alertname: TiercacheFeedUnreadable, eval_time: 20m}

  - interval: 1m
    input_series:
      - {series: 'tiercache_redis_full_total{job="game",instance="a"}', values: 0 0 0 5 5x20}
      - {series: 'tiercache_process_starved_total{instance="a"}', values: 0+3x20}
      - {series: 'tiercache_process_starved_total{instance="b"}', values: 0 0 0 1x20}
      - {series: 'tiercache_queue_refused_total{instance="a"}', values: 0+900x20}
      - {series: 'tiercache_queue_refused_total{instance="b"}', values: 0 0 0 900x20}
    alert_rule_test:
      - {alertname: TiercacheRedisFull, eval_time: 2m}
      - alertname: TiercacheRedisFull
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: game, severity: critical}
            exp_annotations: {summary: "Redis is full, so each instance loads new keys for itself."}
      - {alertname: TiercacheProcessStarved, eval_time: 7m}
      - alertname: TiercacheProcessStarved
        eval_time: 13m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a is short of CPU, and reads Redis's replies late."}
      - {alertname: TiercacheQueueRefusing, eval_time: 4m}
      - alertname: TiercacheQueueRefusing
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "a is asked more than it can carry to Redis, and keeps refusing calls."}
