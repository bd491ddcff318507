# Prometheus rules, for a scrape job that is named dicomnode.
groups:
  - name: dicomnode
    rules:
      - alert: DicomnodeDown
        expr: up{job="dicomnode"} == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} does not answer." }
      - alert: DicomnodeDiskLow
        expr: dicomnode_disk_free_bytes < 4 * 2^30
        for: 10m
        labels: { severity: critical }
        annotations: { summary: "Less than 4 GB is free, and retention is not making room." }
      - alert: DicomnodeQueueStuck
        expr: >-
          min_over_time(dicomnode_jobs{state="queued"}[20m]) > 0 unless on (instance)
          increase(dicomnode_job_events_total{event="analysed"}[20m]) > 0
        labels: { severity: critical }
        annotations: { summary: "Jobs are queued, and none has ended for 20 minutes." }
      - alert: DicomnodeJobFailed
        expr: dicomnode_jobs{state="failed"} > 0
        labels: { severity: warning }
        annotations: { summary: "A job has failed. Retry or withdraw it." }
      - alert: DicomnodePeerDown
        expr: dicomnode_peer_up == 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.peer }} does not answer." }
      - alert: DicomnodeDeliveryStuck
        expr: dicomnode_objects_owed > 0
        for: 2h
        labels: { severity: warning }
        annotations: { summary: "Results have been waiting for {{ $labels.peer }} for two hours." }
      - alert: DicomnodeConfigurationRefused
        expr: dicomnode_configuration_ok == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The saved configuration is not in force. See the log." }
