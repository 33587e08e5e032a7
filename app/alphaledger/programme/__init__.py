"""What a ledger's experiments came to: its report, imported results and the prior that they give."""
