"""Files as people have them: several tables, several rows for a unit, and past results."""
