# Part of a Canary. Replace TOKEN with a token of scope "gate".
spec:
  analysis:
    webhooks:
      # These two succeed on every verdict. Unlike the others, they report why a request was refused.
      - name: the gate answers before any traffic
        type: pre-rollout
        url: http://flagger:TOKEN@alphaledger.alphaledger:8000/experiments/checkout/gate?expect=any
      - name: the gate still answers
        type: rollout
        url: http://flagger:TOKEN@alphaledger.alphaledger:8000/experiments/checkout/gate?expect=any
      - name: launch on pass
        type: confirm-promotion
        url: http://flagger:TOKEN@alphaledger.alphaledger:8000/experiments/checkout/gate
      - name: roll back on fail
        type: rollback
        url: http://flagger:TOKEN@alphaledger.alphaledger:8000/experiments/checkout/gate?expect=fail
