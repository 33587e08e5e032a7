"""A stake has to be placed before the data exists. The same holds for an importance."""

from datetime import datetime, time, timedelta

from alphaledger.errors import Invalid
from alphaledger.schemas.design import Design

# Clocks differ, and a flag is often switched on just before its experiment is registered.
GRACE = timedelta(minutes=15)
# A date without a time stands for its midnight.
GRACE_OF_A_DATE = timedelta(days=1)


def is_staked(design: Design) -> bool:
    """Say whether the design asks its ledger for other terms than every experiment gets."""
    return design.ledger is not None and design.has_primary and (design.stake, design.importance) != (1, 1)


def with_default_start(design: Design, start: datetime | None) -> Design:
    """Give a staked design this start if it states none, so that earlier exposures do not count."""
    if design.starts or design.draft or not (is_staked(design) and design.feeding.analysed):
        return design
    return design.model_copy(update={"starts": start})


def check_placed_in_time(design: Design, data_from: datetime | None, drawn_at: datetime) -> None:
    """Refuse a stake on data from before its level was drawn, since that data could have been seen."""
    if data_from is None or design.draft or not is_staked(design):
        return
    if data_from < drawn_at - (GRACE_OF_A_DATE if data_from.time() == time.min else GRACE):
        raise Invalid(
            f'a "stake" or an "importance" is only for data from after the registration, and this data goes'
            f" back to {data_from:%Y-%m-%d %H:%M} UTC. To count earlier data, register with both left at 1"
        )


def check_batch_time(design: Design, runs_up_to: datetime | None) -> None:
    """Refuse a batch from before a staked design's start, which was checked against its registration."""
    if design.starts:
        check_placed_in_time(design, runs_up_to, design.starts)
