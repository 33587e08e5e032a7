"""Online multiple testing: error control across a stream of experiments."""

from alphaledger.policies.catalogue import POLICIES
from alphaledger.policies.conformal import Selection, select, select_online
from alphaledger.policies.history import Audit, History, audit
from alphaledger.policies.ledger import Draw, Ledger, fdp_bound
from alphaledger.policies.rules import Rules

__all__ = [
    "POLICIES",
    "Audit",
    "Draw",
    "History",
    "Ledger",
    "Rules",
    "Selection",
    "audit",
    "fdp_bound",
    "select",
    "select_online",
]
