apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: alphaledger
spec:
  args:
    - name: experiment
    - name: token
      valueFrom:
        secretKeyRef: {name: alphaledger, key: token}
  metrics:
    - name: gate
      interval: 5m
      # "wait" meets neither condition, which Argo counts as inconclusive.
      successCondition: result == "pass"
      failureCondition: result == "fail" || result == "inconclusive"
      consecutiveSuccessLimit: 1
      failureLimit: 0
      # A step must have a count; this one lasts 30 days. The limit is one less, so that
      # 30 days of "wait" pause the rollout on any release of Argo, and never promote it.
      count: 8640
      inconclusiveLimit: 8639
      # After an error Argo asks again in 10 seconds, so this rides out 10 minutes.
      consecutiveErrorLimit: 60
      provider:
        web:
          url: http://alphaledger.alphaledger:8000/experiments/{{args.experiment}}/gate
          headers:
            - key: Authorization
              value: Bearer {{args.token}}
          jsonPath: "{$.verdict}"
