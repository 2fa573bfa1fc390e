# Rank fails open, so trouble shows as fallbacks more often than as errors.
groups:
  - name: authgr
    rules:
      - alert: AuthgrDown
        expr: absent(authgr_ready == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica is ready.

      - alert: AuthgrReplicaUnready
        expr: min by (instance) (up{job="authgr"} == 0 or authgr_ready == 0)
        for: 20m # longer than a warm-up
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped, or its engine is broken."

      - alert: AuthgrFallingBack
        expr: |
          sum by (arm, reason) (rate(authgr_fallbacks_total[5m]))
            / on (arm) group_left sum by (arm) (rate(authgr_requests_total{method="rank"}[5m]))
            > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of arm {{ $labels.arm }} falls back: {{ $labels.reason }}."

      - alert: AuthgrSlow
        expr: |
          histogram_quantile(
            0.99, sum by (arm, le) (rate(authgr_stage_seconds_bucket{stage="total"}[5m]))
          ) > 0.2
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of arm {{ $labels.arm }} takes more than 200 ms.

      - alert: AuthgrRefusingCalls
        expr: |
          sum by (code) (
            rate(authgr_refused_total{code=~"INVALID_ARGUMENT|RESOURCE_EXHAUSTED|UNAUTHENTICATED"}[5m])
          ) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A caller keeps getting {{ $labels.code }}.

      - alert: AuthgrDroppingExposures
        expr: sum by (instance) (increase(authgr_exposures_total{result="dropped"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is losing the experiment's records."

      - alert: AuthgrReloadFailed
        expr: sum by (instance) (increase(authgr_reloads_total{result="failed"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} kept its old config; its log says why."
