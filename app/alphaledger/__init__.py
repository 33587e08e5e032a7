"""A/B test analysis that stays valid under peeking and across experiments."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Client", "__version__"]
__version__ = "0.3.0"

if TYPE_CHECKING:
    from alphaledger.client import Client
else:

    def __getattr__(name):
        # On first use, so that the mathematics and the server don't load an HTTP client.
        if name == "Client":
            return import_module("alphaledger.client").Client
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
