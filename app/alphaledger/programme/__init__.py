"""A ledger's experiments as a whole: their report, imported results and the prior that they give."""
