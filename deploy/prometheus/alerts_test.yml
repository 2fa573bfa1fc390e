rule_files: [alerts.yml]

tests:
  - name: one ready replica is enough, and a warm-up is waited for
    interval: 1m
    input_series:
      - { series: 'authgr_ready{instance="a"}', values: 1x24 0x5 }
      - { series: 'up{job="authgr", instance="b"}', values: 0x30 }
    alert_rule_test:
      - { eval_time: 15m, alertname: AuthgrReplicaUnready }
      - { eval_time: 24m, alertname: AuthgrDown }
      - eval_time: 24m
        alertname: AuthgrReplicaUnready
        exp_alerts:
          - exp_labels: { severity: warning, instance: b }
            exp_annotations: { summary: "b cannot be scraped, or its engine is broken." }
      - eval_time: 28m
        alertname: AuthgrDown
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: No replica is ready. }

  - name: fallbacks count against their own arm's Rank calls
    interval: 1m
    input_series:
      - { series: 'authgr_requests_total{method="rank", arm="b"}', values: 0+1000x15 }
      - { series: 'authgr_requests_total{method="generate", arm="b"}', values: 0+9000x15 }
      - { series: 'authgr_requests_total{method="rank", arm="rest"}', values: 0+9000x15 }
      - { series: 'authgr_fallbacks_total{arm="b", reason="overload"}', values: 0+20x15 }
      - { series: 'authgr_fallbacks_total{arm="b", reason="deadline"}', values: 0+5x15 }
    alert_rule_test:
      - eval_time: 15m
        alertname: AuthgrFallingBack
        exp_alerts:
          - exp_labels: { severity: warning, arm: b, reason: overload }
            exp_annotations: { summary: "Over 1% of arm b falls back: overload." }

  - name: only the slow arm is slow
    interval: 1m
    input_series:
      - { series: 'authgr_stage_seconds_bucket{arm="a", stage="total", le="0.2"}', values: 0+995x20 }
      - { series: 'authgr_stage_seconds_bucket{arm="a", stage="total", le="0.5"}', values: 0+1000x20 }
      - { series: 'authgr_stage_seconds_bucket{arm="a", stage="total", le="+Inf"}', values: 0+1000x20 }
      - { series: 'authgr_stage_seconds_bucket{arm="b", stage="total", le="0.2"}', values: 0+980x20 }
      - { series: 'authgr_stage_seconds_bucket{arm="b", stage="total", le="0.5"}', values: 0+1000x20 }
      - { series: 'authgr_stage_seconds_bucket{arm="b", stage="total", le="+Inf"}', values: 0+1000x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: AuthgrSlow
        exp_alerts:
          - exp_labels: { severity: warning, arm: b }
            exp_annotations: { summary: Over 1% of arm b takes more than 200 ms. }

  - name: a stream of refusals matters, and a stray one does not
    interval: 1m
    input_series:
      - { series: 'authgr_refused_total{code="UNAUTHENTICATED"}', values: 0+60x20 }
      - { series: 'authgr_refused_total{code="INVALID_ARGUMENT"}', values: 0+1x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: AuthgrRefusingCalls
        exp_alerts:
          - exp_labels: { severity: warning, code: UNAUTHENTICATED }
            exp_annotations: { summary: A caller keeps getting UNAUTHENTICATED. }

  - name: one lost record or failed reload fires, then clears
    interval: 1m
    input_series:
      - { series: 'authgr_exposures_total{instance="a", result="dropped"}', values: 0x4 1x20 }
      - { series: 'authgr_reloads_total{instance="a", result="failed"}', values: 0x4 1x20 }
    alert_rule_test:
      - eval_time: 6m
        alertname: AuthgrDroppingExposures
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: a is losing the experiment's records. }
      - eval_time: 6m
        alertname: AuthgrReloadFailed
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: a kept its old config; its log says why. }
      - { eval_time: 20m, alertname: AuthgrDroppingExposures }
      - { eval_time: 20m, alertname: AuthgrReloadFailed }
