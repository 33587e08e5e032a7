"""Connections, transactions, tables and migrations. The same code runs on SQLite and Postgres."""
