"""From totals to evidence. A new method is a module with a `Method`, and a line in `METHODS`."""

from alphaledger.analysis.methods.evidence import Method
from alphaledger.analysis.methods.exact import ExactMethod
from alphaledger.analysis.methods.last_look import LastLookMethod
from alphaledger.analysis.methods.mixture import MixtureMethod
from alphaledger.analysis.methods.planned import PlannedMethod
from alphaledger.analysis.methods.quantile import QuantileMethod
from alphaledger.analysis.methods.spending import SpendingMethod

METHODS: dict[str, type[Method]] = {
    "mixture": MixtureMethod,
    "planned": PlannedMethod,
    "spending": SpendingMethod,
    "last_look": LastLookMethod,
    "exact": ExactMethod,
    "quantile": QuantileMethod,
}
