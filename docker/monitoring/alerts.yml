groups:
- name: scopewise
  rules:
  - alert: ScopewiseAbsent
    expr: absent(scopewise_ready == 1)
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: No server or worker is ready. Run scopewise doctor.
  - alert: ScopewiseNotReady
    expr: scopewise_ready == 0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: A process is not ready. Its log names the cause.
  - alert: ScopewiseLiveIsSlow
    expr: histogram_quantile(0.95, sum by (le) (rate(scopewise_live_frame_seconds_bucket{stage="total"}[2m]))) > 1
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: Live answers take over a second. Add servers, or set SCOPEWISE_MAX_STREAMS.
  - alert: ScopewiseStreamsTurnedAway
    expr: sum(increase(scopewise_streams_closed_total{code="1013"}[5m])) > 5
    for: 0m
    labels:
      severity: warning
    annotations:
      summary: Streams are refused or cut, for lack of places or storage, or because they are silent.
  - alert: ScopewiseFramesNotAssessed
    expr: sum(rate(scopewise_live_frames_total{reply="not_assessed"}[10m])) / sum(rate(scopewise_live_frames_total[10m])) > 0.5
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: Most live frames can't be assessed. Check the video feed.
  - alert: ScopewiseQueueIsStuck
    expr: max(scopewise_oldest_pending_seconds) > 3600
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: An exam has been pending for an hour. Check the workers, or add some.
  - alert: ScopewiseExamsFail
    expr: sum(increase(scopewise_exams_total{status="failed"}[30m])) > 3
    for: 0m
    labels:
      severity: warning
    annotations:
      summary: Exams are failing. Each one's error names the cause.
  - alert: ScopewiseWorkersDie
    expr: sum(increase(scopewise_exam_retries_total[30m])) > 2
    for: 0m
    labels:
      severity: warning
    annotations:
      summary: Exams are started again after breaking off. Check the workers' memory.
  - alert: ScopewiseServerErrors
    expr: sum(increase(scopewise_requests_total{status="500"}[10m])) > 0
    for: 0m
    labels:
      severity: warning
    annotations:
      summary: A request got a 500. The log has the place in the code.
  - alert: ScopewiseStorageFails
    expr: increase(scopewise_storage_errors_total[5m]) > 0
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: Storage is full or can't be reached.
  - alert: ScopewiseDiskIsFilling
    expr: scopewise_disk_room_bytes < 20e9
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: Under 20 GB is left for uploads. Shorten SCOPEWISE_RETENTION_S, or add room.
  - alert: ScopewiseBundleRefused
    expr: scopewise_bundles_refused > 0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: A new bundle doesn't load, and the one before it still serves.
  - alert: ScopewiseFileDamaged
    expr: scopewise_damaged_files > 0
    for: 0m
    labels:
      severity: warning
    annotations:
      summary: A stored file can't be read. `scopewise check` lists all such.
  - alert: ScopewiseDeliveriesWait
    expr: max(min_over_time(scopewise_deliveries_waiting[1h])) > 0
    for: 0m
    labels:
      severity: warning
    annotations:
      summary: Reports or webhooks have been waiting for an hour. Check their destination.
