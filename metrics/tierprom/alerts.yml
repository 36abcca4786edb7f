# Alerts for tiercache. List this file under rule_files in prometheus.yml.
# A rate needs two samples, so each range spans several scrapes at Prometheus's default of one a minute.
groups:
  - name: tiercache
    rules:
      - alert: TiercacheRedisDown
        expr: tiercache_redis_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use Redis, so the database takes its L1 misses."

      - alert: TiercacheMasterDown
        expr: tiercache_redis_master_down == 1 and ignoring (master) tiercache_redis_up == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use the master {{ $labels.master }}, so the database takes its keys' L1 misses."

      - alert: TiercacheBusDown
        expr: tiercache_bus_up == 0 and tiercache_redis_up == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} hears no invalidations, so every read goes to Redis."

      - alert: TiercacheInvalidationsDeferred
        expr: tiercache_invalidations_deferred > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds invalidations for Redis. A restart would lose them."

      # An instance catches up within a second, so one scrape may see that by chance, but not four in a row.
      - alert: TiercacheInstanceBehind
        expr: tiercache_log_behind > 0 and ignoring (master) tiercache_bus_up == 1
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} stays behind the invalidations that Redis has published, so it may serve old values."

      # One instance replays for all.
      - alert: TiercacheRedisLostWrites
        expr: sum by (job) (rate(tiercache_invalidations_replayed_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Redis has lost writes. Their invalidations were replayed, but NoLoader values stored then are gone."

      - alert: TiercacheRedisFull
        expr: sum by (job) (rate(tiercache_redis_full_total[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Redis is full, so each instance loads new keys for itself."

      - alert: TiercacheProcessStarved
        expr: rate(tiercache_process_starved_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is short of CPU, and reads Redis's replies late."

      - alert: TiercacheQueueRefusing
        expr: rate(tiercache_queue_refused_total[5m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is asked more than it can carry to Redis, and keeps refusing calls."

      - alert: TiercacheLoaderFailing
        expr: rate(tiercache_load_errors_total[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The loader of {{ $labels.cache }} keeps failing on {{ $labels.instance }}."

      - alert: TiercacheLoadsShed
        expr: rate(tiercache_load_shed_total[5m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing loads of {{ $labels.cache }}."

      # The instance that finds a wrong value repairs it for all, so one is enough.
      - alert: TiercacheMismatch
        expr: sum by (job, cache) (rate(tiercache_mismatches_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cache }} has served a value that differs from the database. Some write does not invalidate it."

      - alert: TiercacheBypassed
        expr: max by (job, cache) (tiercache_bypassed) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cache }} has been bypassed for 30 minutes, and the database takes all its reads."

      - alert: TiercacheFilterOverCapacity
        expr: tiercache_filter_over_capacity == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "The filter of {{ $labels.cache }} holds more keys than its Capacity."

      # A follower that stands by reports 0, so one instance says nothing about the feed. The label "feed" is
      # yours to add, where a job has several on one origin.
      - alert: TiercacheFeedDead
        expr: max by (job, feed, kind, origin) (tiercache_feed_following) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No instance follows the {{ $labels.kind }} feed {{ $labels.origin }}, so changed rows stay cached."

      - alert: TiercacheFeedLate
        expr: max by (job, feed, kind, origin) (tiercache_feed_lag_seconds) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.kind }} feed {{ $labels.origin }} is over 30 s behind."

      - alert: TiercacheFeedUnreadable
        expr: sum by (job, feed, kind, origin) (rate(tiercache_feed_unreadable_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.kind }} feed {{ $labels.origin }} met changes that it cannot read."
