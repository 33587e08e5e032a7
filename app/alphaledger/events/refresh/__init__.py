"""The process that keeps the results of events feeds current, with the warehouse's join on DuckDB.

All that it holds is a copy, which it can build again from the database.
"""
