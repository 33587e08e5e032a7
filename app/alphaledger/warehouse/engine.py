"""A connection: it opens tables, runs queries, and keeps credentials out of its errors."""

import json
import os
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, unquote_plus, urlsplit
from uuid import uuid4

import ibis
import ibis.expr.operations as ops
import pyarrow as pa
import sqlglot
from ibis import BaseBackend, Table

from alphaledger.errors import Invalid, Refusal, Unavailable
from alphaledger.warehouse import delimited
from alphaledger.warehouse.join.definitions import ColumnDefinition, Relation
from alphaledger.warehouse.join.scope import Kind

Row = Mapping[str, Any]

_READ_FILES = ("duckdb", "pyspark")
_ZONED = "timestamp('UTC')"
_EXTRAS = {"postgres": "postgres", "postgresql": "postgres", "pyspark": "spark"}


@dataclass(frozen=True)
class Extract:
    """A copy of the `rows` of a table that several experiments need."""

    rows: Table
    hours: Callable[[], list[Row]] | None = None
    """If the copy leaves some events out: counts the whole table's `rows` by `hour`, once for all callers."""
    visits: Callable[[], Table] | None = None
    """Likewise copies each `owner` and `hour` that the whole table has."""


def extract_key(relation: Relation) -> Hashable:
    return relation.scan if isinstance(relation, ColumnDefinition) else "assignments"


@dataclass
class Engine:
    """Any Ibis backend, as the join uses it. `close` removes the copies that it made of files and tables."""

    backend: Any
    folder: Path = Path()
    secrets: list[str] = field(default_factory=list)
    extracts: Mapping[Hashable, Extract] = field(default_factory=dict)
    """What is read in place of a relation, by its `extract_key`."""
    _tables: dict[tuple[object, ...], Table] = field(default_factory=dict)
    _copies: ExitStack = field(default_factory=ExitStack)

    def read(self, relation: Relation, kinds: Mapping[str, Kind]) -> Table:
        """Open a table, query or file. `kinds` gives the needed columns and their types, for CSV files."""
        if extract := self.extracts.get(extract_key(relation)):
            return extract.rows
        name, day_ends = relation.table, isinstance(relation, ColumnDefinition)
        is_text = self.is_text_file(relation)
        key = (name, day_ends, *kinds.items()) if is_text else (name, relation.query)
        if key not in self._tables:
            with _explained(Invalid, f'"{name}"' if name else "query", self.secrets):
                if not name:
                    self._tables[key] = self._query(str(relation.query))
                else:
                    self._tables[key] = self._text(name, kinds, day_ends) if is_text else self._table(name)
        return self._tables[key]

    def is_text_file(self, relation: Relation) -> bool:
        return bool(delimited.SUFFIX.search(relation.table or "")) and self.backend.name in _READ_FILES

    def copy(self, query: Table) -> Table:
        """Store a query's result in a temporary table, which only this session can see."""
        kind, name = self.backend.name, f"alphaledger_{uuid4().hex}"
        with _explained(Invalid, f"{kind} could not make a temporary table", self.secrets):
            if kind == "bigquery":  # Its own temporary tables need a session, which Ibis does not open.
                table = self.backend.create_table(name, self._adapted(query), temp=True)
                place = table.op().namespace
                self._copies.callback(self._execute, f"DROP TABLE `{place.catalog}.{place.database}.{name}`")
                return table
            quoted = sqlglot.to_identifier(name, quoted=True).sql(self.backend.dialect)
            is_spark = kind in ("pyspark", "databricks")
            self._execute(
                f"{'CACHE' if is_spark else 'CREATE TEMPORARY'} TABLE {quoted} AS {self.sql(query)}"
            )
            self._copies.callback(self._execute, f"DROP {'VIEW' if is_spark else 'TABLE'} {quoted}")
            if kind == "postgres":  # It gathers no statistics on temporary tables by itself.
                self._execute(f"ANALYZE {quoted}")
            return ibis.table(query.schema(), name)

    def _execute(self, statement: str) -> None:
        with _explained(Invalid, f"{self.backend.name} refused a temporary table", self.secrets):
            self.backend.raw_sql(statement)

    def close(self) -> None:
        self._copies.close()

    def rows(self, query: Table) -> list[Row]:
        with _explained(Invalid, f"{self.backend.name} could not run the query", self.secrets):
            if self.backend.name == "clickhouse":
                # Ibis would change a setting, which a read-only session refuses.
                return list(self.backend.con.query(self.sql(query)).named_results())
            if self.backend.name == "pyspark":
                # Ibis would go through pandas, where a NULL and a NaN are one.
                return [row.asDict() for row in self.backend.raw_sql(self.sql(query)).collect()]
            if self.backend.name == "postgres":
                # Ibis would declare a cursor, and Postgres runs no cursor's query in parallel.
                with self.backend.begin() as cursor:
                    found = cursor.execute(self.backend.compile(query)).fetchall()
                return list(pa.array(found, query.schema().as_struct().to_pyarrow()).to_pylist())
            return list(self.backend.to_pyarrow(self._adapted(query)).to_pylist())

    def example(self, column: ibis.Column) -> str:
        """Return one of a column's values, quoted for a message."""
        [row] = self.rows(column.cast("string").min().name("example").as_table())
        return shown(row["example"])

    def sql(self, query: Table) -> str:
        return str(self.backend.compile(self._adapted(query), pretty=True))

    def _adapted(self, query: Table) -> Table:
        """Convert a DATETIME before BigQuery's UNIX_SECONDS, which takes only a TIMESTAMP."""
        if self.backend.name != "bigquery":
            return query

        def zoned(node: Any, changed: dict[str, Any] | None) -> Any:
            node = node.__recreate__(changed) if changed else node
            if isinstance(node, ops.ExtractEpochSeconds) and not node.arg.dtype.timezone:
                return node.copy(arg=ops.Cast(node.arg, to=_ZONED))
            return node

        return query.op().replace(zoned).to_expr()

    def require_utc(self) -> None:
        """Refuse a session that is not in UTC. A caller's may be in any zone."""
        if self.backend.name == "clickhouse":
            if self.backend.con.command("SELECT timezone()") not in ("UTC", "Etc/UTC"):
                raise Invalid(
                    "connection: set the session's time zone to UTC, as with ?session_timezone=UTC in the URL"
                )
        else:
            january, july = (
                ibis.literal(time).cast(_ZONED) == ibis.literal(f"{time}+00:00").cast(_ZONED)
                for time in ("2026-01-01 00:00:00", "2026-07-01 00:00:00")
            )
            if not self.rows((january & july).name("utc").as_table())[0]["utc"]:
                raise Invalid("connection: set the session's time zone to UTC")

    def _path(self, name: str) -> str:
        return name if "://" in name else str((self.folder / name).absolute())

    def _table(self, name: str) -> Table:
        if name.lower().endswith(".parquet") and self.backend.name in _READ_FILES:
            # Parquet's statistics leave NaN out, and DuckDB would conclude from them that there is none.
            options = {"can_have_nan": True} if self.backend.name == "duckdb" else {}
            return self.backend.read_parquet(self._path(name), **options)
        # Ibis quotes every name, and Snowflake keeps one that was written without quotes in capitals.
        if self.backend.name == "snowflake":
            with suppress(ibis.common.exceptions.TableNotFound):
                return self._named(name.upper())
        return self._named(name)

    def _named(self, name: str) -> Table:
        *namespace, table = name.split(".")
        return self.backend.table(table, database=".".join(namespace) or None)

    def _text(self, name: str, kinds: Mapping[str, Kind], day_ends: bool) -> Table:
        if self.backend.name != "duckdb":
            raise Invalid("only DuckDB reads CSV files; make it a table, or Parquet")
        folder = Path(self._copies.enter_context(TemporaryDirectory(prefix="alphaledger-")))
        try:
            path = delimited.convert(self.backend.con, self._path(name), kinds, folder, day_ends=day_ends)
        except Invalid as error:
            raise Invalid(f'"{name}": {error}') from None
        return self.backend.read_parquet(path)

    def _query(self, query: str) -> Table:
        parsed = sqlglot.parse(query, read=self.backend.dialect)
        statements = [part for part in parsed if part and not isinstance(part, sqlglot.exp.Semicolon)]
        if len(statements) != 1 or not isinstance(select := statements[0], sqlglot.exp.Query):
            raise Invalid("a query is one SELECT")
        query = select.sql(self.backend.dialect, comments=False)
        if self.backend.name not in ("duckdb", "postgres", "clickhouse"):
            return self.backend.sql(query)
        # To learn a query's columns, Ibis 12 calls a method that DuckDB 2 no longer has. On Postgres and
        # ClickHouse it creates a view, which a read-only session can't do.
        probe = sqlglot.subquery(select, "t").select("*").limit(0).sql(self.backend.dialect)
        if self.backend.name == "duckdb":
            relation = self.backend.con.sql(probe)
            columns = list(zip(relation.columns, relation.types, strict=True))
        elif self.backend.name == "clickhouse":
            columns = [row[:2] for row in self.backend.con.query(f"DESCRIBE ({probe})").result_rows]
        else:
            with self.backend.begin() as cursor:
                columns = [(column.name, column.type_display) for column in cursor.execute(probe).description]
        kind = self.backend.compiler.type_mapper.from_string
        return self.backend.sql(query, schema=[(name, kind(str(written))) for name, written in columns])


def shown(value: object) -> str:
    """Quote and shorten a cell for a message."""
    return json.dumps(str(value)[:60], ensure_ascii=False)


@contextmanager
def connect(template: str, folder: Path, backend: BaseBackend | None = None) -> Iterator[Engine]:
    """Connect to the URL, with its variables filled in; or use the caller's `backend` and leave it open."""
    if backend is not None:
        with closing(Engine(backend, folder)) as engine:
            engine.require_utc()
            yield engine
        return
    url, secrets = _expanded(template)
    scheme, _, rest = url.partition("://")
    if (not rest and "://" not in url) or not scheme.isalnum():
        raise Invalid(
            "connection: give an Ibis URL, such as duckdb:// or postgres://user:${PASSWORD}@host/database"
        )
    with _explained(Unavailable, "connection", secrets):
        try:
            opened = _open(url, folder)
        except ImportError:
            extra = f".[{_EXTRAS[scheme]}]" if scheme in _EXTRAS else f"ibis-framework[{scheme}]"
            raise Invalid(
                f"connection: {scheme} needs its driver: in alphaledger's folder, pip install '{extra}'"
            ) from None
    try:
        with closing(Engine(opened, folder, secrets)) as engine:
            if opened.name in ("clickhouse", "databricks"):  # Elsewhere Ibis has set the zone.
                engine.require_utc()
            yield engine
    finally:
        # A Spark session is one per process, and may be the caller's.
        if opened.name != "pyspark":
            opened.disconnect()


def _open(url: str, folder: Path) -> Any:
    parts = urlsplit(url)
    if parts.scheme == "pyspark":
        from pyspark.sql import SparkSession

        # Ibis would also set each option on the running session, which refuses spark.master and the like.
        options: dict[str, Any] = dict(parse_qsl(parts.query))
        return ibis.pyspark.connect(SparkSession.builder.config(map=options).getOrCreate())
    if parts.scheme == "databricks":
        return _databricks(dict(parse_qsl(parts.query)))
    if parts.scheme == "snowflake":
        # Ibis would create a database for functions that no query here calls.
        return ibis.connect(url, create_object_udfs=False)
    if parts.scheme != "duckdb":
        return ibis.connect(url)
    path = parts.netloc + parts.path
    if path in ("", ":memory:") or path.startswith(("md:", "motherduck:")):
        backend = ibis.connect(url)
    else:
        # Opened for writing, a misspelt file would be created.
        backend = ibis.duckdb.connect(folder / path, read_only=True, **dict(parse_qsl(parts.query)))
    backend.settings["file_search_path"] = str(folder.absolute())
    backend.settings["parquet_can_have_nan"] = True  # For the files that a query reads.
    # It would be drawn on standard output, where scripts read JSON.
    backend.settings["enable_progress_bar"] = False
    return backend


def _databricks(options: Mapping[str, str]) -> Any:
    from ibis.backends.databricks import Backend

    class WithoutVolume(Backend):  # type: ignore[misc]
        def _post_connect(self, *, memtable_volume: str) -> None:
            """Ibis would create a volume for uploads, and nothing is uploaded."""

    return WithoutVolume().connect(**options, session_configuration={"timezone": "UTC"})


def _expanded(template: str) -> tuple[str, list[str]]:
    """The URL with its variables filled in, and the parts of it that no message may show."""

    def fill(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise Invalid(f"connection: the environment variable {found[1]} is not set")
        before, after = template[: found.start()], template[found.end() :]
        whole_part = (before.endswith(":") and after.startswith("@")) or before.endswith("=")
        return quote(os.environ[found[1]], safe="") if whole_part else os.environ[found[1]]

    url = re.sub(r"\$\{(\w+)\}", fill, template)
    secrets = re.findall(r"(?i)[?&][^=&]*(?:pass|pwd|secret|token|key|credential)[^=&]*=([^&]+)", url)
    if password := re.search(r"://[^:/@]*:([^?]+)@", url) or re.search(r"://[^:/@]*:(?!\d+/)(.+)@", url):
        if re.search(r"[/?#\[\]]", password[1]):
            # A driver would take its pieces for the host and the port, and print them.
            raise Invalid("connection: percent-encode the password, or give it as user:${VARIABLE}@host")
        secrets.append(password[1])
    return url, [form for secret in secrets for form in (secret, unquote(secret), unquote_plus(secret))]


@contextmanager
def _explained(refusal: type[Refusal], subject: str, secrets: list[str]) -> Iterator[None]:
    """Turn whatever a driver raises into a short refusal that holds no secret, nor the original error."""
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        message = "no such table" if isinstance(error, ibis.common.exceptions.TableNotFound) else str(error)
        for secret in sorted(secrets, key=len, reverse=True):
            message = message.replace(secret, "***")
        message = re.sub(r"\x1b\[\d+m", "", message)
        # What follows these is a stack trace, the generated SQL, or options that a source doesn't have.
        message = re.split(r"\n\s*(?:LINE \d|JVM stack|== SQL|at |Possible |The search space)", message)[0]
        raise refusal(f"{subject}: {' '.join(message.split())[:500] or type(error).__name__}") from None
