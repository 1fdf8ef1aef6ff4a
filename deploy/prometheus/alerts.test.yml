# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a takeover is no alert, but a standby alone is, and so is a broker that is down
    interval: 1m
    input_series:
      - series: 'up{job="updraft", instance="a"}'
        values: 1x4 0x30
      - series: 'up{job="updraft", instance="b"}'
        values: 1x19 0x15
      - series: 'updraft_leader{job="updraft", instance="a"}'
        values: 1x4 stale
      - series: 'updraft_leader{job="updraft", instance="b"}'
        values: 0x5 1x4 0x8 stale
    alert_rule_test:
      - { eval_time: 8m, alertname: UpdraftNoLeader }
      - eval_time: 15m
        alertname: UpdraftNoLeader
        exp_alerts:
          - exp_labels: { job: updraft, severity: critical }
            exp_annotations:
              summary: No broker of updraft leads, so nothing is booted, released or deleted.
              runbook: docs/monitoring.md#updraftnoleader
      - eval_time: 30m
        alertname: UpdraftNoLeader
        exp_alerts:
          - exp_labels: { job: updraft, severity: critical }
            exp_annotations:
              summary: No broker of updraft leads, so nothing is booted, released or deleted.
              runbook: docs/monitoring.md#updraftnoleader

  - name: one alert for a group that stays short, and none for one that is served in time
    interval: 1m
    input_series:
      - series: 'updraft_group_owed{group="short", resource="cpus"}'
        values: 4x60
      - series: 'updraft_group_owed{group="short", resource="workers"}'
        values: 1x60
      - series: 'updraft_group_owed{group="served", resource="cpus"}'
        values: 4x20 0x40
    alert_rule_test:
      - { eval_time: 25m, alertname: UpdraftGuaranteeUnmet }
      - eval_time: 35m
        alertname: UpdraftGuaranteeUnmet
        exp_alerts:
          - exp_labels: { group: short, severity: warning }
            exp_annotations:
              summary: Group short has demand, and less than its guarantee.
              runbook: docs/monitoring.md#updraftguaranteeunmet

  - name: one slow worker or several failed ones, but not an old ready one
    interval: 1m
    input_series:
      - series: 'updraft_workers_oldest_seconds{site="slow", state="booting"}'
        values: 0+60x30
      - series: 'updraft_workers_oldest_seconds{site="fine", state="ready"}'
        values: 0+60x30
      - series: 'updraft_workers_failed_total{site="failing", cause="never_joined"}'
        values: 0x10 4x20
      - series: 'updraft_workers_failed_total{site="fine", cause="never_joined"}'
        values: 0x10 1x20
    alert_rule_test:
      - { eval_time: 10m, alertname: UpdraftWorkersNotJoining }
      - eval_time: 25m
        alertname: UpdraftWorkersNotJoining
        exp_alerts:
          - exp_labels: { site: slow, severity: warning }
            exp_annotations:
              summary: Workers at site slow do not join the pool.
              runbook: docs/monitoring.md#updraftworkersnotjoining
          - exp_labels: { site: failing, severity: warning }
            exp_annotations:
              summary: Workers at site failing do not join the pool.
              runbook: docs/monitoring.md#updraftworkersnotjoining

  - name: a hold within the eviction grace is no alert
    interval: 1m
    input_series:
      - series: 'updraft_eviction_oldest_seconds{group="juno"}'
        values: 0+60x20 0x5
    alert_rule_test:
      - { eval_time: 12m, alertname: UpdraftJobHeldTooLong }
      - eval_time: 18m
        alertname: UpdraftJobHeldTooLong
        exp_alerts:
          - exp_labels: { group: juno, severity: critical }
            exp_annotations:
              summary: An evicted job of group juno has not been released for over 15 minutes.
              runbook: docs/monitoring.md#updraftjobheldtoolong
      - { eval_time: 23m, alertname: UpdraftJobHeldTooLong }

  - name: a short outage is no alert
    interval: 1m
    input_series:
      - series: 'updraft_source_fresh{instance="a", source="collector"}'
        values: 0x5 1x2 0x20
    alert_rule_test:
      - { eval_time: 12m, alertname: UpdraftSourceStale }
      - eval_time: 22m
        alertname: UpdraftSourceStale
        exp_alerts:
          - exp_labels: { instance: a, source: collector, severity: warning }
            exp_annotations:
              summary: The broker at a cannot read its source collector.
              runbook: docs/monitoring.md#updraftsourcestale

  - name: a stray that stays
    interval: 1m
    input_series:
      - series: 'updraft_site_stray_servers{site="main"}'
        values: 0x4 1x30
    alert_rule_test:
      - { eval_time: 15m, alertname: UpdraftStrayServer }
      - eval_time: 25m
        alertname: UpdraftStrayServer
        exp_alerts:
          - exp_labels: { site: main, severity: warning }
            exp_annotations:
              summary: Site main has a server with the broker's tag that is none of its workers.
              runbook: docs/monitoring.md#updraftstrayserver

  - name: a breaker stays open across a change of leader
    interval: 1m
    input_series:
      - series: 'updraft_site_open_breakers{instance="a", site="main"}'
        values: 1x9 stale
      - series: 'updraft_site_open_breakers{instance="b", site="main"}'
        values: _x10 1x20
    alert_rule_test:
      - { eval_time: 12m, alertname: UpdraftBreakerOpen }
      - eval_time: 18m
        alertname: UpdraftBreakerOpen
        exp_alerts:
          - exp_labels: { site: main, severity: warning }
            exp_annotations:
              summary: Boots at site main are held back after failures.
              runbook: docs/monitoring.md#updraftbreakeropen

  - name: drift that the timer mends is no alert
    interval: 1m
    input_series:
      - series: 'updraft_hook_drift{schedd="submit1"}'
        values: 1x6 0x2 1x30
    alert_rule_test:
      - { eval_time: 16m, alertname: UpdraftHookDrift }
      - eval_time: 28m
        alertname: UpdraftHookDrift
        exp_alerts:
          - exp_labels: { schedd: submit1, severity: warning }
            exp_annotations:
              summary: The hook on schedd submit1 is missing, or is not the policy's.
              runbook: docs/monitoring.md#updrafthookdrift

  - name: a pause that outlasts a shift
    interval: 1m
    input_series:
      - series: 'updraft_paused_seconds{act="boots"}'
        values: 0+60x260
      - series: 'updraft_paused_seconds{act="deletes"}'
        values: 0x260
    alert_rule_test:
      - { eval_time: 3h, alertname: UpdraftPauseForgotten }
      - eval_time: 250m
        alertname: UpdraftPauseForgotten
        exp_alerts:
          - exp_labels: { act: boots, severity: warning }
            exp_annotations:
              summary: A pause of boots is more than 4 hours old.
              runbook: docs/monitoring.md#updraftpauseforgotten
