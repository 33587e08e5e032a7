# Copy gate.sh to ci/gate.sh. Set the variable ALPHALEDGER_URL and the secret ALPHALEDGER_TOKEN.
name: Launch
on:
  workflow_dispatch:
    inputs:
      experiment:
        description: The experiment's id
        required: true
      variant:
        description: The treatment, if there are several

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: |
          # The runner would otherwise obey commands that it finds in a metric's name.
          echo "::stop-commands::$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')"
          sh ci/gate.sh "$EXPERIMENT" "$VARIANT" 2>&1
        env:
          ALPHALEDGER_URL: ${{ vars.ALPHALEDGER_URL }}
          ALPHALEDGER_TOKEN: ${{ secrets.ALPHALEDGER_TOKEN }}
          GATE_WAIT_SECONDS: 1800
          # Passed through the environment, so that a name can't become shell code.
          EXPERIMENT: ${{ inputs.experiment }}
          VARIANT: ${{ inputs.variant }}

  launch:
    needs: gate
    runs-on: ubuntu-latest
    steps:
      - run: echo "Roll it out here"
