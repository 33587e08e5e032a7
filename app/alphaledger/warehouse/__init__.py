"""Analyse data where it lives: an engine computes the moments, and only those reach the service."""

from alphaledger.warehouse.all_experiments import Outcome, Outcomes, sync_all
from alphaledger.warehouse.run import Report, read_source, sql, sync
from alphaledger.warehouse.source import Source

__all__ = ["Outcome", "Outcomes", "Report", "Source", "read_source", "sql", "sync", "sync_all"]
