"""A company's pipeline, healthy or broken in one or two ways, run through `sync` every morning."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import ibis
import numpy as np
import pyarrow as pa

from alphaledger.errors import Refusal
from alphaledger.schemas.design import Design
from alphaledger.warehouse import Source, sync
from alphaledger.warehouse.checks.activity import ActivityCheck
from alphaledger.warehouse.join.scope import Scope

HOUR, DAY = 3600, 86400
MONDAY = int(datetime(2026, 3, 2, tzinfo=UTC).timestamp())
DAYS = 21
VARIANTS = ["control", "treatment"]
GUARDRAIL = {"name": "crashes", "role": "guardrail", "better": "lower", "margin": {"absolute": 0.03}}
CRASHES = {"table": "crashes", "unit": "user", "time": "at", "aggregate": "count"}


@dataclass(frozen=True)
class Company:
    """Times are seconds since 1970. An event whose `owner` is negative is an outsider's."""

    start: int
    window: int
    first: np.ndarray
    arm: np.ndarray
    owner: np.ndarray
    at: np.ndarray
    loaded: np.ndarray
    """When each event reaches its table."""
    spelling: np.ndarray
    """Of each event's id, as a format."""
    dated: bool = False
    ramp: int | None = None
    """When the treatment went from 5% to half, and returning units changed variant."""

    def events(self, kept):
        return replace(self, **{n: getattr(self, n)[kept] for n in ("owner", "at", "loaded", "spelling")})

    @property
    def treated(self):
        return (self.owner >= 0) & (self.arm[np.maximum(self.owner, 0)] == 1)

    def mornings(self, every=1):
        return [self.start // DAY * DAY + day * DAY + 6 * HOUR for day in range(DAYS, 0, -every)][::-1]


def company(rng, traits=(), lift=1.0):
    """Crashes come some hours after exposure, and are loaded each night for the day before."""
    start, zone = MONDAY + int(rng.integers(7 * DAY)), int(rng.integers(-8, 10)) * HOUR
    window = int(rng.choice([DAY if "dates only" in traits else HOUR, DAY, 3 * DAY, 7 * DAY]))
    days = rng.uniform(2, 10) if "traffic stops" in traits else DAYS
    first = start + rng.uniform(0, days * DAY, 24_000)
    if "one mailing" in traits:
        first = start + rng.exponential(6 * HOUR, len(first))
    busy = np.minimum(1, 0.7 * rng.lognormal(0, 0.3, 400))

    def alive(times):
        """Days differ, and nights are slow."""
        daylight = 0.6 - 0.4 * np.cos(2 * np.pi * ((times + zone) % DAY) / DAY)
        return rng.random(len(times)) < daylight * busy[(times // DAY % 400).astype(int)]

    first = np.sort(first[alive(first)]).astype(int)
    ramp = start + 5 * DAY if "ramp" in traits else None
    arm = (rng.random(len(first)) < np.where(first < (ramp or 0), 0.05, 0.5)).astype(int)
    rate = 10 ** rng.uniform(-3.3, -1.7) if "rare events" in traits else 0.2
    owner = np.repeat(np.arange(len(first)), rng.poisson(rate * np.where(arm, lift, 1)))
    if "heavy users" in traits:
        owner = np.concatenate([owner, np.repeat(rng.choice(len(first), 5), 300)])
    delays = rng.exponential(window / 10, len(owner)), rng.uniform(0, window, len(owner))
    at = first[owner] + delays[rng.integers(2)]
    outsiders = int(rng.choice([0, 4]) * len(owner))
    owner = np.concatenate([owner, -1 - np.arange(outsiders)])
    at = np.concatenate([at, start + rng.uniform(-28, DAYS, outsiders) * DAY]).astype(int)
    kept, local = alive(at), at + zone
    if "no weekends" in traits:
        kept &= (local - MONDAY) // DAY % 7 < 5
    if "no nights" in traits:
        kept &= (local % DAY >= 9 * HOUR) & (local % DAY < 17 * HOUR)
    owner, at = owner[kept], at[kept]
    if "storm" in traits:
        begins = start + int(rng.uniform(5, 15) * DAY)
        hit = np.flatnonzero((first < begins) & (first > begins - window))[::4]
        owner, at = (
            np.concatenate([owner, hit]),
            np.concatenate([at, begins + rng.integers(0, HOUR, len(hit))]),
        )
    loaded = (at // DAY + 1) * DAY + rng.integers(6 * HOUR)
    if dated := "dates only" in traits:
        at = at // DAY * DAY + DAY - 1
    return Company(start, window, first, arm, owner, at, loaded, np.full(len(at), "u{}", object), dated, ramp)


TRAITS = (
    *("plain", "no weekends", "no nights", "rare events", "dates only"),
    *("traffic stops", "one mailing", "heavy users", "storm", "ramp"),
)


def stops(firm, day):
    return firm.events(firm.at < day)


def lags(firm, day):
    return replace(firm, loaded=firm.loaded + 6 * DAY)


def has_a_hole(firm, day):
    return firm.events((firm.at < day) | (firm.at > day + 6 * DAY))


def starts_late(firm, day):
    return firm.events(firm.at > day + 5 * DAY)


def repeats(firm, day):
    again = np.flatnonzero((firm.at >= day) & (firm.at < day + 3 * DAY))
    return firm.events(np.concatenate([np.arange(len(firm.at)), again]))


def control_logs_twice(firm, day):
    again = np.flatnonzero(~firm.treated)
    return firm.events(np.concatenate([np.arange(len(firm.at)), again]))


def treatment_stops(firm, day):
    return firm.events(~firm.treated | (firm.at < day))


def treatment_never_logs(firm, day):
    return firm.events(~firm.treated)


def treatment_ids_in_capitals(firm, day):
    return replace(firm, spelling=np.where(firm.treated, "U{}", firm.spelling))


def ids_change_one_day(firm, day):
    return replace(firm, spelling=np.where(firm.at > day, "user-{}", firm.spelling))


def most_ids_gain_a_point(firm, day):
    return replace(firm, spelling=np.where(firm.owner % 5 > 0, "u{}.0", firm.spelling))


def half_of_some_loads(firm, day):
    return firm.events((firm.at // DAY % 3 > 0) | (firm.owner % 2 == 0))


BREAKS = (
    *(
        stops,
        lags,
        has_a_hole,
        starts_late,
        repeats,
        control_logs_twice,
        treatment_stops,
        treatment_never_logs,
    ),
    *(treatment_ids_in_capitals, ids_change_one_day, most_ids_gain_a_point, half_of_some_loads),
)


def broken(rng, breaks):
    """Crashes double in the treatment, which is more than the margin allows."""
    firm = company(rng, ["ramp"] if rng.random() < 0.25 else [], lift=2)
    for damage in breaks:
        firm = damage(firm, firm.start // DAY * DAY + int(rng.integers(1, 6)) * DAY)
    return firm


def moment(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def design(firm):
    weights = [95, 5] if firm.ramp else [1, 1]
    return {
        "id": uuid4().hex,
        "variants": VARIANTS,
        "weights": weights,
        "starts": moment(firm.start).isoformat(),
        "feed": "batches",
        "metrics": [GUARDRAIL],
    }


def source(firm, id):
    return Source(
        experiment=id,
        assignments={"table": "exposures", "unit": "user", "variant": "arm", "time": "at"},
        metrics={"crashes": CRASHES | {"window": timedelta(seconds=firm.window)}},
    )


def load(backend, firm, now):
    """The tables as they stand at `now`."""
    units, first, arm = np.arange(len(firm.first)), firm.first, firm.arm
    if firm.ramp:
        moved = np.flatnonzero((first < firm.ramp) & (arm == 0))[::20]
        units, first = np.r_[units, moved], np.r_[first, firm.ramp + moved]
        arm = np.r_[arm, np.ones_like(moved)]
    firm = firm.events(firm.loaded <= now)
    at = firm.at.astype("datetime64[s]")
    tables = {
        "exposures": {
            "user": [f"u{unit}" for unit in units],
            "arm": np.array(VARIANTS)[arm],
            "at": first.astype("datetime64[s]").astype("datetime64[us]"),
        },
        "crashes": {
            "user": pa.array(map(str.format, firm.spelling, firm.owner.tolist()), pa.string()),
            "at": at.astype("datetime64[D]" if firm.dated else "datetime64[us]"),
        },
    }
    for name, columns in tables.items():
        backend.con.register(name, pa.table(columns))


def through_sync(server, client, firm, every):
    """The gate's verdicts on each morning, and the checks that ever blocked it or refused a run."""
    id, backend = client.register(design(firm)).id, ibis.duckdb.connect(threads=1)
    fields, verdicts, blocks = source(firm, id), [], set()
    if firm.ramp:
        phase = {"weights": [1, 1], "starts": moment(firm.ramp).isoformat()}
        server.http.post(f"/experiments/{id}/phases", json=phase).raise_for_status()
    for now in firm.mornings(every):
        load(backend, firm, now)
        try:
            experiment = sync(fields, client, as_of=moment(now), connection=backend).experiment
        except Refusal as refusal:
            if "match" not in str(refusal) and "assigned unit" not in str(refusal):
                raise
            blocks.add("refused")
        else:
            verdicts.append(experiment.gates["treatment"].verdict)
            blocks |= {flag.check for flag in experiment.health if flag.blocks}
    backend.disconnect()
    return verdicts, blocks


class Counts:
    """What `HourlyCounts` asks of an engine, for a company whose ids are spelled in one way."""

    can_sample = False

    def __init__(self, firm, now):
        self.now, self.firm = now, firm.events((firm.loaded <= now) & (firm.at <= now))
        firm = self.firm
        self.is_unit = (firm.owner >= 0) & (firm.first[np.maximum(firm.owner, 0)] <= now)
        age = firm.at - firm.first[np.maximum(firm.owner, 0)]
        self.inside = firm.events(self.is_unit & (age >= 0) & (age < firm.window))

    @property
    def seen(self):
        arms = self.firm.arm[np.unique(self.inside.owner)]
        return {"crashes": Counter(dict(enumerate(np.bincount(arms, minlength=2).tolist())))}

    def exposures(self, one_in):
        first, arm = (values[self.firm.first <= self.now] for values in (self.firm.first, self.firm.arm))
        return _grouped({"arm": arm, "hour": first // HOUR}, units=np.ones(len(arm)))

    def events(self, scan, one_in, ages):
        firm = self.inside
        owner, hour, weight, doubled = _visits(firm)
        age = np.searchsorted(ages, hour - firm.first[owner] // HOUR, "right") - 1
        keys = {"arm": firm.arm[owner], "hour": hour, "age": age}
        return {"crashes": _grouped(keys, events=weight, doubled=weight * doubled)}

    def table(self, name, since):
        at = self.firm.at[self.firm.at >= since.timestamp()]
        return _grouped({"hour": at // HOUR}, rows=np.ones(len(at)))

    def people(self, name, since, with_units):
        kept = (self.firm.at >= since.timestamp()) & (with_units | ~self.is_unit)
        _, hour, weight, _ = _visits(self.firm.events(kept))
        return _grouped({"hour": hour}, people=weight)


def _visits(firm):
    """For each owner and hour: the two, the owner's weight in it, and whether its rows are doubled."""
    table = pa.table({"owner": firm.owner, "hour": firm.at // HOUR, "at": firm.at})
    visits = table.group_by(["owner", "hour"], False).aggregate([("at", "count"), ("at", "count_distinct")])
    owner, hour, rows, times = (column.to_numpy() for column in visits.columns)
    _, place, hours = np.unique(owner, return_inverse=True, return_counts=True)
    return owner, hour, 1 / hours[place], rows >= 2 * times


def _grouped(keys, **values):
    table = pa.table(keys | values).group_by(list(keys), False).aggregate([(name, "sum") for name in values])
    columns = (column.to_numpy().astype(float) for column in table.columns)
    return dict(zip([*keys, *values], columns, strict=True))


def scope(firm, now):
    return Scope.of(source(firm, "simulated"), Design(**design(firm)), {}, moment(now))


def daily_checks(firm):
    """Whether the checks on loads ever have a finding over daily runs, and whether they ever have a doubt."""
    found = doubted = False
    for now in firm.mornings():
        counts = Counts(firm, now)
        check = ActivityCheck(scope(firm, now), counts, counts.seen)
        found |= any(check.findings().values())
        doubted |= bool(check.doubts)
    return found, doubted


def healthy(rng, trait):
    """With this trait, and half the time another."""
    return company(rng, [trait, *rng.choice(TRAITS, rng.integers(2))])
