"""Where DATABASE_URL points."""

import re

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import URL, exc, make_url

from alphaledger.errors import Invalid

_SEVERAL_HOSTS = re.compile(r"postgres(ql)?://([^@/]*@)?[^@/?]*,[^@/?]*([/?]|$)")


def address(text: str) -> URL:
    try:
        url = _by_libpq(text) if _SEVERAL_HOSTS.match(text) else make_url(text)
    except (exc.ArgumentError, ValueError, psycopg.ProgrammingError):
        url = URL.create("unreadable")
    if url.get_backend_name() in ("postgres", "postgresql"):
        defaults = {"connect_timeout": "5", "client_encoding": "utf8"}
        if "," in ",".join(url.normalized_query.get("host", ())):
            # libpq would take the first host that answers, even if that is a standby.
            defaults["target_session_attrs"] = "read-write"
        return url.set(drivername="postgresql+psycopg", query=defaults | url.query)
    if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise Invalid("DATABASE_URL must be postgresql://user:password@host/name or sqlite:///file")


def _by_libpq(text: str) -> URL:
    """SQLAlchemy takes a list of hosts only as parameters, and then with a port for each."""
    given = {name: str(value) for name, value in conninfo_to_dict(text).items()}
    if "port" in given and "," not in given["port"]:
        given["port"] = ",".join(given["port"] for _ in given["host"].split(","))
    user, password, name = (given.pop(field, None) for field in ("user", "password", "dbname"))
    return URL.create("postgresql", user, password, database=name, query=given)
