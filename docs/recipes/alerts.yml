# Prometheus rules. They expect the scrape job to be named alphaledger.
groups:
  - name: alphaledger
    rules:
      - alert: AlphaledgerDown
        expr: up{job="alphaledger"} == 0 or absent(up{job="alphaledger"})
        for: 5m
        annotations:
          summary: A replica does not answer, or can't reach its database.

      - alert: AlphaledgerFailsRequests
        expr: >
          sum(rate(alphaledger_request_seconds_count{status=~"5.."}[10m]))
          / sum(rate(alphaledger_request_seconds_count[10m])) > 0.01
        for: 10m
        annotations:
          summary: Over 1% of requests fail. The log has the causes.

      - alert: AlphaledgerResultsAreStale
        # Gates wait from ALPHALEDGER_REFRESH_LAG_SECONDS on, which is 60 by default.
        expr: max by (experiment) (alphaledger_refresh_lag_seconds) > 60
        for: 10m
        annotations:
          summary: "The results of {{ $labels.experiment }} are behind its events, so its gate waits."

      - alert: AlphaledgerRefreshFails
        expr: max by (experiment) (alphaledger_refresh_failed) == 1
        for: 10m
        annotations:
          summary: "{{ $labels.experiment }} can't be refreshed. Its page gives the reason."

      - alert: AlphaledgerEventsHaveStopped
        # Lengthen the hour if your product has quiet nights.
        expr: >
          count(alphaledger_refresh_lag_seconds)
          unless sum(increase(alphaledger_event_rows_total{outcome="stored"}[1h])) > 0
        for: 15m
        annotations:
          summary: Experiments are running on events, and none has been stored for an hour.

      - alert: AlphaledgerRefusesEvents
        expr: >
          sum(rate(alphaledger_event_refusals_total[15m]))
          > 0.01 * (sum(rate(alphaledger_event_rows_total[15m])) or vector(0))
        for: 15m
        annotations:
          summary: There is more than one refusal for each 100 rows. The dashboard's Events page says why.

      - alert: AlphaledgerTurnsSendersAway
        expr: >
          sum by (route, status) (rate(alphaledger_request_seconds_count{
            method="POST", route=~"/events|/track|.*/exposures|.*/v1/.*", status=~"401|403|413|429"
          }[15m])) > 0.01
        for: 15m
        annotations:
          summary: "{{ $labels.route }} keeps answering {{ $labels.status }}, so a sender may be losing events."

      - alert: AlphaledgerWebhookFails
        expr: max by (state) (alphaledger_webhooks{state=~"failing|dead"}) > 0
        for: 1h
        annotations:
          summary: "A webhook is {{ $labels.state }}. See Settings in the dashboard."
