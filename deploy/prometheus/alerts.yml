# Each alert has an entry under its name in docs/monitoring.md.
groups:
  - name: updraft
    rules:
      - alert: UpdraftNoLeader
        expr: count by (job) (up{job=~"updraft.*"}) unless on (job) updraft_leader == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No broker of {{ $labels.job }} leads, so nothing is booted, released or deleted.
          runbook: docs/monitoring.md#updraftnoleader

      - alert: UpdraftGuaranteeUnmet
        expr: max without (instance, resource) (updraft_group_owed) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Group {{ $labels.group }} has demand, and less than its guarantee.
          runbook: docs/monitoring.md#updraftguaranteeunmet

      - alert: UpdraftWorkersNotJoining
        expr: >-
          max by (job, site) (updraft_workers_oldest_seconds{state=~"intended|booting"}) > 900
          or sum by (job, site) (increase(updraft_workers_failed_total{cause=~"never_.*|powered_off"}[1h])) >= 3
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Workers at site {{ $labels.site }} do not join the pool.
          runbook: docs/monitoring.md#updraftworkersnotjoining

      - alert: UpdraftJobHeldTooLong
        expr: max without (instance) (updraft_eviction_oldest_seconds) > 900
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: An evicted job of group {{ $labels.group }} has not been released for over 15 minutes.
          runbook: docs/monitoring.md#updraftjobheldtoolong

      - alert: UpdraftSourceStale
        expr: updraft_source_fresh == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The broker at {{ $labels.instance }} cannot read its source {{ $labels.source }}.
          runbook: docs/monitoring.md#updraftsourcestale

      - alert: UpdraftStrayServer
        expr: max without (instance) (updraft_site_stray_servers) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Site {{ $labels.site }} has a server with the broker's tag that is none of its workers.
          runbook: docs/monitoring.md#updraftstrayserver

      - alert: UpdraftBreakerOpen
        expr: max without (instance) (updraft_site_open_breakers) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Boots at site {{ $labels.site }} are held back after failures.
          runbook: docs/monitoring.md#updraftbreakeropen

      - alert: UpdraftHookDrift
        expr: max without (instance) (updraft_hook_drift) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The hook on schedd {{ $labels.schedd }} is missing, or is not the policy's.
          runbook: docs/monitoring.md#updrafthookdrift

      - alert: UpdraftPauseForgotten
        expr: max without (instance) (updraft_paused_seconds) > 4 * 3600
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: A pause of {{ $labels.act }} is more than 4 hours old.
          runbook: docs/monitoring.md#updraftpauseforgotten
