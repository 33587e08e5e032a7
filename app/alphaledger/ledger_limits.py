"""The most that a ledger takes. The API's models and the policies both hold to these, and neither
imports the other."""

MAX_STAKE = 100
MAX_TEAMS = 1000
MAX_LAG = 1_000_000
