# These are Prometheus's alert rules for the controller's metrics. docs/operating.md describes them.
groups:
  - name: spotwake
    rules:
      - alert: SpotwakeControllerDown
        # A controller whose pod has gone leaves no series, so one that was there a day ago counts.
        expr: >-
          time() - max by (cluster, namespace)
          (last_over_time(spotwake_controller_last_pass_timestamp_seconds[1d])) > 180
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The controller has not worked for several minutes. Run `spotwake doctor`.
      - alert: SpotwakeControllerFaults
        expr: spotwake_controller_faults > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The controller keeps failing at something. `spotwake overview` says what.
      - alert: SpotwakeQueueHeld
        # A pause is lifted now and then, to try again.
        expr: max_over_time(spotwake_lane_held[10m]) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.lane }} is paused, since no worker can start. Run `spotwake doctor`."
      - alert: SpotwakeRunsWaitInVain
        expr: spotwake_longest_wait_seconds > 7200 and spotwake_runs_running == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Runs have waited in {{ $labels.queue }} for two hours, and none trains."
      - alert: SpotwakeIdleNodes
        expr: >-
          sum without (pool) (spotwake_nodes) > 0
          and sum without (queue) (spotwake_runs_running + spotwake_runs_waiting) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Nodes have been paid for during an hour without any run. Run `spotwake doctor`.
