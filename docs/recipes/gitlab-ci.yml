# Copy gate.sh to ci/gate.sh. Set ALPHALEDGER_URL and a masked ALPHALEDGER_TOKEN as CI/CD variables.
variables:
  EXPERIMENT: checkout
  VARIANT: ""  # The treatment, if there are several.
  GATE_WAIT_SECONDS: "1800"

gate:
  image: {name: curlimages/curl, entrypoint: [""]}
  script:
    - sh ci/gate.sh "$EXPERIMENT" "$VARIANT"

launch:
  needs: [gate]
  script:
    - echo "Roll it out here"
