"""`alphaledger demo`: a simulated company, played through a real service."""
