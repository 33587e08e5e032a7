"""Who is calling, and what they may do: people, their groups and sessions, and tokens."""
