"""The audit trail: who changed what, and when. It can only be added to."""
