"""Every combination of metric type, clusters, phases, covariates and margins, with rows for each."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import product
from typing import get_args

import numpy as np
import polars as pl

from alphaledger.analysis.look import State, look
from alphaledger.analysis.setup import Setup, Terms
from alphaledger.analysis.totals.batch import BatchStamp, BatchStats
from alphaledger.schemas.design import Design
from alphaledger.schemas.experiment import Phase
from alphaledger.schemas.metrics.metric import Amount, Metric
from alphaledger.tables.reduce.rows import reduce_rows, with_arms

START = datetime(2026, 1, 1, tzinfo=UTC)
VARIANTS = ["control", "treatment"]


@dataclass(frozen=True)
class Layout:
    name: str
    clustered: bool
    shares: tuple[float, ...]  # The treatment's, by phase.


LAYOUTS = [
    Layout("units", False, (0.5,)),
    Layout("units in a ramp", False, (0.25, 0.5)),
    Layout("clusters", True, (0.5,)),
    Layout("clusters that stay", True, (0.5, 0.5)),
    Layout("clusters in a ramp", True, (0.25, 0.5)),  # A third of the control's clusters change their arm.
]
# These come from the schema, so a new type or scale is in the grid as soon as it exists.
TYPES = get_args(Metric.model_fields["type"].annotation)
SCALES = list(Amount.model_fields)
COVARIATES = ["none", "one", "ratio", "list"]
AMOUNTS = [None, *product(["margin", "min_effect"], SCALES)]
# Every metric averages about 0.3.
SIZES = {"relative": 0.1, "absolute": 0.03}


@dataclass(frozen=True)
class Cell:
    type: str
    layout: Layout
    covariate: str

    def __str__(self):
        return f"{self.type}, {self.layout.name}, covariate {self.covariate}"

    @property
    def refusal(self):
        """Words of the message, for a combination that is refused."""
        if self.type == "quantile" and self.covariate != "none":
            return "a quantile takes no covariate"
        if self.layout.clustered and (self.type == "quantile" or self.covariate == "list"):
            return "with clusters, a metric is no quantile and has at most one covariate"
        return None

    def metric(self, run, amount, better):
        fields = {"name": f"y{run}", "type": self.type, "better": better, "role": "primary"}
        fields |= {"ratio": {"denominator": f"d{run}"}, "quantile": {"quantile": 0.75}}.get(self.type, {})
        fields |= {
            "none": {},
            "one": {"covariate": f"x{run}"},
            "ratio": {"covariate": f"x{run}", "covariate_denominator": f"w{run}"},
            "list": {"covariate": [f"x{run}", f"w{run}"]},
        }[self.covariate]
        if amount:
            field, scale = amount
            fields |= {field: {scale: SIZES[scale]}, "role": "guardrail" if field == "margin" else "primary"}
        return fields

    def setup(self, amount=None, better="higher", runs=1, level=0.025, **plan):
        """Each run is a metric of its own. Its win, its harm and its margin are each tested at `level`."""
        design = Design(
            id="grid",
            variants=VARIANTS,
            columns={"cluster": "store" if self.layout.clustered else None},
            metrics=[self.metric(run, amount, better) for run in range(runs)],
            starts=START,
            **plan,
        )
        phases = [
            Phase(phase=number, weights=[1 - share, share], started_at=START)
            for number, share in enumerate(self.layout.shares, 1)
        ]
        return Setup(design=design, terms=Terms(level=level * runs, ledger_alpha=2 * level), phases=phases)

    def batches(self, rng, rows, runs=1, relative=0.0, absolute=0.0, stores=40, posts=1):
        """`(phase, frame)` for each post, with this true effect.

        Stores differ in size and have a lasting level, and later phases fall in a better season.
        """
        lasting = rng.uniform(0.6, 1.4, (runs, stores)) if self.layout.clustered else np.ones((runs, stores))
        sizes, found = rng.lognormal(0, 0.6, stores), []
        each = rows // (posts * len(self.layout.shares))
        for (phase, share), _ in product(enumerate(self.layout.shares), range(posts)):
            store = np.append(np.arange(stores), rng.choice(stores, each - stores, p=sizes / sizes.sum()))
            treated = store < share * stores if self.layout.clustered else np.arange(each) < share * each
            habit = lasting[:, store] * rng.uniform(0.4, 1.6, (runs, each))
            mean = (0.24 + 0.06 * phase) * habit * (1 + relative * treated)
            visits, earlier_visits = rng.integers(1, 5, (2, runs, each)).astype(float)
            noise, shift = rng.random((runs, each)), absolute * treated
            if self.type == "proportion":
                value = (noise < mean + shift) * 1.0
            elif self.type == "ratio":
                value = np.floor(visits * (mean + shift) + noise)
            else:
                value = shift - mean * np.log1p(-noise)
            earlier = earlier_visits * habit * rng.uniform(0.7, 1.3, (runs, stores))[:, store]
            columns = {"variant": np.take(VARIANTS, treated * 1), "store": store.astype(str)}
            for letter, values in {"y": value, "d": visits, "x": earlier, "w": earlier_visits}.items():
                columns |= {f"{letter}{run}": values[run] for run in range(runs)}
            found.append((phase, pl.DataFrame(columns)))
        return found


CELLS = [Cell(*each) for each in product(TYPES, LAYOUTS, COVARIATES)]
ACCEPTED = [cell for cell in CELLS if not cell.refusal]


def posts_of(setup, batches):
    return [
        BatchStats.of(reduce_rows(setup, with_arms(setup, rows, phase), phase), phase)
        for phase, rows in batches
    ]


def looks(setup, posts, peek=False):
    """The standing after the last post or, for those who `peek`, after each. A post holds a day's rows."""
    state = State.start(setup)
    for day, post in enumerate(posts, 1):
        time = START + timedelta(days=day)
        state = replace(state, totals=state.totals.after(setup, post, BatchStamp(day, time, time)))
        if peek or day == len(posts):
            yield (standing := look(setup, state, post))
            state = standing.state
