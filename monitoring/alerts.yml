# Alert rules for Gapless. Each has an entry of its name in docs/operate/runbook.md.
#
# Scrape all processes of one project under one job whose name begins with "gapless". Each of them
# reports the state of the whole project, so those rules take the maximum over the job.
groups:
  - name: gapless-processes
    rules:
      - alert: GaplessDown
        expr: up{job=~"gapless.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          runbook: docs/operate/runbook.md#gaplessdown
      - alert: GaplessStatusUnreadable
        expr: max by (job) (gapless_status_readable) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No process of {{ $labels.job }} can read its databases."
          runbook: docs/operate/runbook.md#gaplessstatusunreadable
      - alert: GaplessWorkerFailing
        expr: gapless_worker_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.worker }} cannot finish a step."
          runbook: docs/operate/runbook.md#gaplessworkerfailing

  - name: gapless-logs
    rules:
      - alert: GaplessAppendsFailing
        expr: sum by (job, log) (increase(gapless_store_appends_total{outcome="failed"}[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Appends to {{ $labels.log }} fail."
          runbook: docs/operate/runbook.md#gaplessappendsfailing
      - alert: GaplessLogFenced
        expr: max by (job, log) (gapless_log_state{state="fenced"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "The store of {{ $labels.log }} was rewound, and refuses appends."
          runbook: docs/operate/runbook.md#gaplesslogfenced
      - alert: GaplessRelayMissing
        expr: max by (job, log) (gapless_log_state{state=~"no relay|held|failed"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Events of {{ $labels.log }} wait, and no relay publishes them."
          runbook: docs/operate/runbook.md#gaplessrelaymissing
      - alert: GaplessRelayBehind
        expr: max by (job, log) (gapless_relay_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Kafka is more than a minute behind the store of {{ $labels.log }}."
          runbook: docs/operate/runbook.md#gaplessrelaybehind
      - alert: GaplessKafkaLostRecords
        expr: max by (job, log) (increase(gapless_relay_heals_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Kafka lost acknowledged records of {{ $labels.log }}."
          runbook: docs/operate/runbook.md#gaplesskafkalostrecords

  - name: gapless-tables
    rules:
      - alert: GaplessProjectionStopped
        # Without the state as a label, so that going from one to another does not restart the wait.
        expr: max by (job, projection) (gapless_projection_state{state=~"held|failed|invalid|edited"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.projection }} has stopped."
          runbook: docs/operate/runbook.md#gaplessprojectionstopped
      - alert: GaplessProjectionBehind
        expr: |
          max by (job, projection) (gapless_projection_lag_seconds) > 300
          and max by (job, projection) (gapless_projection_state{state=~"behind|new"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.projection }} is more than five minutes behind the store."
          runbook: docs/operate/runbook.md#gaplessprojectionbehind
      - alert: GaplessEventsQuarantined
        expr: max by (job, projection) (gapless_projection_quarantined_events) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.projection }} lacks events that await a decision."
          runbook: docs/operate/runbook.md#gaplesseventsquarantined
      - alert: GaplessCheckFailing
        expr: max by (job, projection) (gapless_projection_unexpected_rows) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The check {{ $labels.projection }} has rows, and should have none."
          runbook: docs/operate/runbook.md#gaplesscheckfailing
      - alert: GaplessAuditNotClean
        expr: min by (job) (gapless_audit_clean) == 0
        labels: {severity: critical}
        annotations:
          summary: "The last audit of {{ $labels.job }} was not clean."
          runbook: docs/operate/runbook.md#gaplessauditnotclean
      - alert: GaplessAuditOverdue
        expr: time() - max by (job) (gapless_audit_timestamp_seconds) > 8 * 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has had no audit for eight days."
          runbook: docs/operate/runbook.md#gaplessauditoverdue
      - alert: GaplessSourceTroubled
        expr: max by (job, source) (gapless_source_troubled) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The source {{ $labels.source }} has stopped."
          runbook: docs/operate/runbook.md#gaplesssourcetroubled
      - alert: GaplessWalRetained
        expr: max by (job, source) (gapless_source_retained_wal_bytes) > 5e9
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The database of the source {{ $labels.source }} keeps over 5 GB of WAL for it."
          runbook: docs/operate/runbook.md#gaplesswalretained
      - alert: GaplessSinkTroubled
        expr: max by (job, sink) (gapless_sink_troubled) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The sink {{ $labels.sink }} has stopped."
          runbook: docs/operate/runbook.md#gaplesssinktroubled

  - name: gapless-clients
    rules:
      - alert: GaplessConsumerStalled
        expr: max by (job, group, topic) (gapless_consumer_stalled) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Group {{ $labels.group }} is stalled in {{ $labels.topic }}."
          runbook: docs/operate/runbook.md#gaplessconsumerstalled
      - alert: GaplessConsumerBehind
        expr: |
          sum by (job, group, topic) (gapless_consumer_lag_records and gapless_consumer_paused == 0)
          > 300 * sum by (job, group, topic) (rate(gapless_consumer_handled_records_total[5m])) + 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} has over five minutes of work in {{ $labels.topic }}."
          runbook: docs/operate/runbook.md#gaplessconsumerbehind
      - alert: GaplessDeadLetters
        expr: sum by (job, group) (increase(gapless_consumer_dead_letters_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} has sent records to its dead letter topic."
          runbook: docs/operate/runbook.md#gaplessdeadletters
      - alert: GaplessProducerSpooling
        expr: gapless_producer_spooled_records > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Records wait in the spool {{ $labels.spool }}."
          runbook: docs/operate/runbook.md#gaplessproducerspooling
      - alert: GaplessSpoolFilling
        expr: gapless_producer_spool_bytes / gapless_producer_spool_limit_bytes > 0.8
        labels: {severity: critical}
        annotations:
          summary: "The spool {{ $labels.spool }} is nearly full."
          runbook: docs/operate/runbook.md#gaplessspoolfilling
      - alert: GaplessRecordsUndelivered
        expr: sum by (job, client_id) (increase(gapless_producer_undelivered_records_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The producer {{ $labels.client_id }} has failed to deliver records."
          runbook: docs/operate/runbook.md#gaplessrecordsundelivered
