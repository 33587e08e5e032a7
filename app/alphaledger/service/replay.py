"""From batches to looks: one step as data arrives, or all of them again."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection

from alphaledger.analysis.look import ANALYSIS_VERSION, Standing, State, advance
from alphaledger.analysis.packing import pack_post, pack_state, unpack_post
from alphaledger.analysis.post import Post, Stamp
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.view import opening_view, updated
from alphaledger.schemas.experiment import Experiment, Flag, Look
from alphaledger.service import records
from alphaledger.service.context import now
from alphaledger.store import batches, looks
from alphaledger.tables.rows import stored_rows, tally_rows, with_arms


def step(
    setup: Setup, state: State, view: Experiment, post: Post, batch: Mapping[Any, Any], secondaries: bool
) -> tuple[Experiment, tuple[Standing, Look] | None]:
    """Join a batch, or a whole upload, to the totals. One that brings no unit is no look."""
    phases = list(view.phases)
    for at in range(len(setup.phases)) if post.origins else [batch["phase"] - 1]:
        as_of = max(filter(None, [batch["as_of"], phases[at].as_of]), default=None)
        phases[at] = phases[at].model_copy(
            update={"as_of": as_of, "watermark": batch["until"] or phases[at].watermark}
        )
    view = view.model_copy(update={"phases": phases, "updated_at": batch["created_at"]})
    # With a date to reach, a post without units still moves the time on.
    replaces = setup.design.feeding.restates or (post.origins and state.memory)
    if post.is_empty and not (replaces or setup.ends or setup.least_run_ends or post.open):
        return view, None
    standing = advance(
        setup, state, post, Stamp(batch["number"], batch["created_at"], batch["as_of"], batch["until"])
    )
    view = updated(setup, view, standing, secondaries)
    view.looks += 1
    look = Look(
        look=view.looks,
        batch=batch["number"],
        at=batch["as_of"] or batch["created_at"],
        units=view.units,
        significant=view.significant,
        p_value=view.p_value,
        results=[result for result in view.results if result.role != "secondary"],
    )
    return view, (standing, look)


def replay(
    connection: Connection,
    record: records.Record,
    setup: Setup,
    on_look: Callable[[Look], object] = lambda _: None,
) -> tuple[State, Experiment]:
    """The state and running view that the stored batches give."""
    view = opening_view(setup, record.view.created_at)
    view.health += [flag for flag in record.view.health if flag.check == "voided"]
    then = setup.replace(phases=setup.phases[:1])
    state, parts, last = State.start(then), dict[int, Post](), None
    for batch in batches.tallies(connection, record.number):
        if (joined := batch["joined"]) is None:
            continue
        post = unpack_post(batch["tally"], batch["phase"] - 1)
        parts[joined] = parts[joined] + post if joined in parts else post
        if joined == batch["number"]:
            if batch["phases"] != len(then.phases):
                then = setup.replace(phases=setup.phases[: batch["phases"]])
            view, looked = step(then, state, view, parts.pop(joined), batch, secondaries=False)
            if looked:
                standing, look = looked
                state, last = standing.state, (then, standing)
                on_look(look)
    return state, updated(last[0], view, last[1]) if last else view


def rebuild(connection: Connection, record: records.Record, flag: Flag | None = None) -> Experiment:
    """Analyse a running experiment again, and store the outcome and its history."""
    if record.row["analysis_version"] < ANALYSIS_VERSION:
        retally(connection, record)
    looks.clear(connection, record.number)
    state, view = replay(connection, record, record.setup, lambda look: store_look(connection, record, look))
    view = view.model_copy(update={"health": view.health + ([flag] if flag else []), "updated_at": now()})
    return records.save(connection, record, view, state=pack_state(state), analysis_version=ANALYSIS_VERSION)


def retally(connection: Connection, record: records.Record) -> None:
    """Reduce the stored rows again, where an earlier analysis had other rules for them."""
    setup = record.setup
    if not any(
        metric.missing or (metric.denominator and metric.cap is not None) for metric in setup.design.metrics
    ):
        return
    for batch in batches.tallies(connection, record.number):
        if blobs := batches.blobs(connection, record.number, batch["number"]):
            phase = batch["phase"] - 1
            tally = tally_rows(
                setup, with_arms(setup, stored_rows(blobs["units"], blobs["data"]), phase), phase
            )
            post = replace(unpack_post(batch["tally"], phase), closed={phase: tally})
            batches.set_tally(connection, record.number, batch["number"], pack_post(post))


def store_look(connection: Connection, record: records.Record, look: Look) -> None:
    looks.add(connection, record.number, look.look, look.model_dump_json())
