"""Checks on the tables behind the join: missing loads, repeated loads and misspelt ids."""
