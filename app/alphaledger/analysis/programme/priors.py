"""The priors that an experiment keeps from its registration, so that its views can be replayed."""

from typing import Self

from pydantic import BaseModel, ConfigDict

from alphaledger.stats.arrays import floats
from alphaledger.stats.boundaries.matched import MIN_EXPERIMENTS
from alphaledger.stats.prior import CAUTIOUS, Prior


class Priors(BaseModel):
    """Each prior is stored as the weights of `stats.prior`'s components. The defaults are a new ledger's."""

    model_config = ConfigDict(frozen=True)

    learned_from: int = 0  # The number of experiments.
    ledger: tuple[float, ...] | None = None
    metrics: dict[str, tuple[float, ...]] = {}  # For those with a history of their own.

    @classmethod
    def of(cls, learned_from: int, ledger: Prior, metrics: dict[str, Prior]) -> Self:
        own = {name: _rounded(prior) for name, prior in metrics.items()}
        return cls(learned_from=learned_from, ledger=_rounded(ledger) if learned_from else None, metrics=own)

    def on(self, metric: str) -> Prior:
        weights = self.metrics.get(metric, self.ledger)
        if not weights:
            return CAUTIOUS
        prior = Prior(floats(weights))
        return prior if self.informed else prior.centred()

    @property
    def informed(self) -> bool:
        """Whether there is history enough to give advice by, or to expect more than was observed."""
        return self.learned_from >= MIN_EXPERIMENTS


def _rounded(prior: Prior) -> tuple[float, ...]:
    """Round the weights to keep the setup short, since every batch reads it."""
    return tuple(float(f"{weight:.4g}") for weight in prior.weights.tolist())
