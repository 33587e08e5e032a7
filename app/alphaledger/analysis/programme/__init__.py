"""What a ledger's finished experiments teach, and what its launches are worth."""
