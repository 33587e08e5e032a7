"""The tables. A change here needs a migration."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    false,
    text,
)


class Timestamp(TypeDecorator[datetime]):
    """Always in UTC, which SQLite does not record."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


def required(name: str, *arguments: Any, **options: Any) -> Column[Any]:
    return Column(name, *arguments, nullable=False, **options)


metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

tokens = Table(
    "tokens",
    metadata,
    required("number", Integer, primary_key=True),
    required("id", Text, unique=True),
    required("hash", Text, unique=True),
    required("name", Text),
    required("scope", Text),
    Column("ledgers", Text),  # A JSON list; null for all.
    required("created_at", Timestamp),
    Column("owner", Text),  # A person's name; null for the company.
    required("is_session", Boolean, server_default=false()),
    Column("expires", Timestamp),
    Column("last_used_at", Timestamp),
)

people = Table(
    "people",
    metadata,
    required("number", Integer, primary_key=True),
    required("name", Text, unique=True),
    # Who they are to the identity provider. Both are null until they first sign in.
    Column("issuer", Text),
    Column("subject", Text),
    Column("full_name", Text),
    required("groups", Text),  # A JSON list, as of their last sign-in.
    Column("granted", Text),  # Rights that an admin gave them, in place of their groups'.
    required("removed", Boolean),
    # The rights that follow from the three columns above.
    Column("scope", Text),
    Column("ledgers", Text),
    required("teams", Text),
    Column("signed_in_at", Timestamp),
    UniqueConstraint("issuer", "subject"),
)

# The rights that the identity provider's groups give their members.
groups = Table(
    "groups",
    metadata,
    required("number", Integer, primary_key=True),
    required("name", Text, unique=True),
    required("granted", Text),
)

ledgers = Table(
    "ledgers",
    metadata,
    required("number", Integer, primary_key=True),
    required("name", Text, unique=True),
    required("rules", Text),
    required("state", LargeBinary),  # What replaying the entries gives.
    required("entries", Integer),
    required("created_at", Timestamp),
    required("review", Boolean, server_default=false()),
)

# Triggers refuse to change or delete an entry.
entries = Table(
    "entries",
    metadata,
    required("ledger", Text, ForeignKey("ledgers.name"), primary_key=True),
    required("number", Integer, primary_key=True),
    required("kind", Text),
    required("experiment", Text),
    required("alpha", Double),
    Column("stake", Integer),
    Column("importance", Double),
    Column("team", Text),
    Column("lag", Integer),
    Column("p_value", Double),
    Column("discovery", Boolean),
    Column("uniform", Double),
    required("wealth_before", Double),
    required("wealth_after", Double),
    required("created_at", Timestamp),
)

experiments = Table(
    "experiments",
    metadata,
    required("number", Integer, primary_key=True),
    required("id", Text, unique=True),
    Column("ledger", Text, ForeignKey("ledgers.name")),
    required("setup", Text),
    Column("draw", Text),
    Column("finalization", Text),  # The request that finalized it.
    required("batches", Integer),  # The last number given to a batch.
    required("state", LargeBinary),
    required("analysis_version", Integer),
    required("view", Text),
    # The rest is copied from the view, for the gate and for lists.
    required("etag", Text),
    required("gates", Text),
    required("brief", Text),
    required("due", Boolean),
    required("search", Text),
    Column("team", Text),
    required("status", Text),
    Column("decision", Text),
    Column("finalized_at", Timestamp),
    Column("rows_deleted_at", Timestamp),  # When its batches' `units` and `data` were deleted.
    required("history", BigInteger, server_default="0"),  # It changes with every replay of its batches.
    required("badges", Text, server_default=""),  # The badges of its headline.
    Column("owner", Text),
    Index(None, "ledger", "finalized_at"),
    Index(None, "badges", "ledger", "number"),
    Index(None, "status", "analysis_version"),
)

# The experiments whose passes are withheld, as far as webhook subscribers have been told.
announced_holds = Table(
    "announced_holds",
    metadata,
    required("experiment", Integer, ForeignKey("experiments.number"), primary_key=True, autoincrement=False),
    required("hold", Text),
)

# Who changed what. Triggers refuse to change or delete an entry.
audit = Table(
    "audit",
    metadata,
    required("number", Integer, primary_key=True),
    required("at", Timestamp),
    required("by", Text),
    required("person", Boolean),
    Column("token", Text),
    required("subject", Text),
    required("action", Text),
    Column("batch", Integer),  # The number of the batch, if the action is to send one.
    required("before", Text),
    required("after", Text),
    Index(None, "subject", "number"),
    Index(None, "by", "number"),
    Index(None, "subject", "batch", "number"),
)

# Fingerprints by which a finalized experiment's data is recognized under another id.
traces = Table(
    "traces",
    metadata,
    required("experiment", Integer, ForeignKey("experiments.number"), primary_key=True, autoincrement=False),
    required("totals", LargeBinary),
    Column("sample", LargeBinary),  # Some of its rows, with hashes in place of their ids.
)

# What the prior and the report read of a finalized experiment.
outcomes = Table(
    "outcomes",
    metadata,
    required("experiment", Integer, ForeignKey("experiments.number"), primary_key=True),
    required("summary", Text),
)

# Results that were imported from before the ledger. They only inform its prior.
past_results = Table(
    "past_results",
    metadata,
    required("ledger", Text, ForeignKey("ledgers.name"), primary_key=True),
    required("id", Text, primary_key=True),
    required("ended", Double),  # Only its order matters.
    required("primaries", Text),
    Index(None, "ledger", "ended"),
)

tags = Table(
    "tags",
    metadata,
    required("experiment", Integer, ForeignKey("experiments.number"), primary_key=True),
    required("tag", Text, primary_key=True),
    Index(None, "tag"),
)

# What the SDK payload needs of each assigned experiment. A row outlasts a draft that is deleted.
features = Table(
    "features",
    metadata,
    required("id", Text, primary_key=True),
    Column("feature", Text),  # Null once it has left the payload.
    Column("layer", Text),  # Set while the experiment runs.
    required("is_holdout", Boolean),
    required("changes", Integer),
    required("updated_at", Timestamp),
)

# The library of metrics. A version is never changed, and an experiment holds its own copy of one.
definitions = Table(
    "definitions",
    metadata,
    required("number", Integer, primary_key=True),
    required("name", Text, unique=True),
    required("latest", Integer),
    required("search", Text),
    required("archived", Boolean),
)

definition_versions = Table(
    "definition_versions",
    metadata,
    required("name", Text, ForeignKey("definitions.name"), primary_key=True),
    required("version", Integer, primary_key=True),
    required("definition", Text),
    Column("denominator", Text),  # The definition that it divides by.
    Column("denominator_version", Integer),
    Column("minus", Text),  # The definition that it subtracts.
    Column("minus_version", Integer),
    required("created_at", Timestamp),
    Column("created_by", Text),
)

# The metrics are copied from the designs, to find experiments by metric.
experiment_metrics = Table(
    "experiment_metrics",
    metadata,
    required("experiment", Integer, ForeignKey("experiments.number"), primary_key=True),
    required("name", Text, primary_key=True),
    Column("definition", Text),
    Column("version", Integer),
    Index(None, "name"),
    Index(None, "definition"),
)


def _partial(name: str, column: str, where: str, unique: bool = False) -> Index:
    return Index(
        name, "experiment", column, unique=unique, postgresql_where=text(where), sqlite_where=text(where)
    )


batches = Table(
    "batches",
    metadata,
    required("experiment", Integer, ForeignKey("experiments.number"), primary_key=True),
    required("number", Integer, primary_key=True),
    required("kind", Text),
    Column("key", Text),
    required("digest", Text),
    Column("upload", Text),
    Column("joined", Integer),  # The batch with which it joined the totals; null while its upload is open.
    required("phase", Integer),
    required("phases", Integer),  # How many phases there were when it came.
    Column("as_of", Timestamp),
    Column("until", Timestamp),
    required("rows", BigInteger),
    required("skipped", BigInteger),
    Column("voided", Text),
    required("created_at", Timestamp),
    required("tally", LargeBinary),  # Its sufficient statistics.
    # Arrow streams: the unit ids, and the other declared columns. They come last, so that SQLite
    # reads the columns above without them.
    Column("units", LargeBinary),
    Column("data", LargeBinary),
    _partial("ix_batches_key", "key", "key IS NOT NULL AND voided IS NULL", unique=True),
    _partial("ix_batches_upload", "upload", "upload IS NOT NULL"),
    Index(None, "experiment", "digest"),
)

looks = Table(
    "looks",
    metadata,
    required("experiment", Integer, ForeignKey("experiments.number"), primary_key=True),
    required("number", Integer, primary_key=True),
    required("summary", Text),
)

# The answers to writes that had an Idempotency-Key. A batch keeps its key in its own row instead.
answers = Table(
    "answers",
    metadata,
    required("id", Text, primary_key=True),
    required("sealed", LargeBinary),
    required("created_at", Timestamp),
    Index(None, "created_at"),
)

webhooks = Table(
    "webhooks",
    metadata,
    required("number", Integer, primary_key=True),
    required("id", Text, unique=True),
    required("request", Text),
    required("secret", Text),
    required("disabled", Boolean),
    Column("paused_until", Timestamp),  # No replica sends it anything before then.
    required("created_at", Timestamp),
    Column("old_secret", Text),  # After a rotation, messages are signed with this one too.
    Column("old_secret_until", Timestamp),
    Column("failing_since", Timestamp),  # The first failed attempt since the last delivery.
    Column("error", Text),  # That of the latest attempt.
)

outbox = Table(
    "outbox",
    metadata,
    required("number", Integer, primary_key=True),
    required("id", Text),
    required("webhook", Text, ForeignKey("webhooks.id", ondelete="CASCADE")),
    required("type", Text),
    required("experiment", Text),
    required("body", Text),
    required("attempts", Integer),
    Column("due", Timestamp),  # Null once it is delivered or given up.
    Column("error", Text),
    required("created_at", Timestamp),
    Index(None, "due"),
    Index(None, "webhook", "experiment"),
    Index(None, "created_at"),
)

# One row, made by the first event. Its lock gives out positions in the order of their commits.
event_log = Table(
    "event_log",
    metadata,
    required("id", Integer, primary_key=True, autoincrement=False),
    required("last", BigInteger),
    Column("deleted_through", Timestamp),  # The latest time of an event that retention has deleted.
    required("salt", BigInteger, server_default="0"),  # For the keys of `events`.
)


def _index_where(name: str, where: str, *columns: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, postgresql_where=text(where), sqlite_where=text(where))


# Events, exposures and links. Times are microseconds since 1970.
events = Table(
    "events",
    metadata,
    required("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
    required("time", BigInteger),
    required("received_at", BigInteger),
    Column("unit_hash", BigInteger),
    Column("previous_hash", BigInteger),  # The hash of a link's `name`.
    required("stream", Integer),  # 0 for events, -1 for links, -2 for a key alone, or an experiment's number.
    Column("key", LargeBinary),  # A salted hash of the row's id.
    required("unit", Text),
    required("name", Text().with_variant(Text(collation="C"), "postgresql")),  # Event, variant or linked id.
    Column("properties", Text),
    _index_where("ix_events_key", "key IS NOT NULL", "key", unique=True),
    _index_where("ix_events_unit", "unit_hash IS NOT NULL", "unit_hash"),
    _index_where("ix_events_previous", "previous_hash IS NOT NULL", "previous_hash"),
    _index_where("ix_events_name", "stream = 0", "name", "time", "position"),
    _index_where("ix_events_stream", "stream != 0", "stream", "time", "position"),
)

# How many rows each event, each variant and the links have.
event_names = Table(
    "event_names",
    metadata,
    required("stream", Integer, primary_key=True, autoincrement=False),
    required("name", Text, primary_key=True),
    required("rows", BigInteger),
    required("latest", Timestamp),
    required("received_at", Timestamp),
)

# Tells readers of the log which rows were erased, without naming anybody.
erased_events = Table(
    "erased_events",
    metadata,
    required("position", BigInteger, primary_key=True, autoincrement=False),
    required("former", BigInteger),  # The position that the row had.
    required("stream", Integer),
    required("name", Text),
)

# A row for each running experiment that has had an exposure.
refreshes = Table(
    "refreshes",
    metadata,
    required("experiment", Integer, ForeignKey("experiments.number"), primary_key=True, autoincrement=False),
    required("through", BigInteger),  # The last position that its results hold.
    required("current_at", Timestamp),  # They hold all that was acknowledged before this time.
    required("asked", BigInteger),  # Requests for a refresh,
    required("answered", BigInteger),  # and how many of them came before the last one began.
    Column("problem", Text),  # Why the last one failed.
    Column("loaded", BigInteger),  # A caller has said that the load up to this position is complete.
)

# The company's exclusions and its closed days, each as a JSON document.
company_rules = Table(
    "company_rules",
    metadata,
    required("name", Text, primary_key=True),
    required("document", Text),
)

# The refreshers, which share the experiments among those whose lease has not run out.
refreshers = Table(
    "refreshers",
    metadata,
    required("name", Text, primary_key=True),
    required("position", BigInteger),  # Its copy of the events goes no further than this.
    required("alive_until", Timestamp),
)

# A sample of the refused events and exposures that some experiment would have counted.
refused_rows = Table(
    "refused_rows",
    metadata,
    required("subject", Text, primary_key=True),  # An event's name, or an experiment's exposures.
    required("day", Integer, primary_key=True, autoincrement=False),  # In days since 1970.
    required("hash", BigInteger, primary_key=True, autoincrement=False),  # A day keeps its lowest.
    Column("unit", Text),
    Column("label", Text),  # The variant, as an exposure named it.
    required("time", Timestamp),
    required("exact", Boolean),  # False if the time is an estimate.
    required("reason", Text),
)

# Why events were refused lately.
refusals = Table(
    "refusals",
    metadata,
    required("reason", Text, primary_key=True),
    required("count", BigInteger),
    required("last_received", Timestamp),
)
