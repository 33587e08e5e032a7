"""On a ledger with `review`, a second person approves each draft before it draws its level."""
