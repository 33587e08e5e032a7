"""What all routes share: authentication, limits on bodies, problem documents and idempotency."""
