"""Read the path below which a proxy serves the service."""

import re
from urllib.parse import quote

from starlette.types import Scope

PREFIX_HEADER = "X-Forwarded-Prefix"


def forwarded_prefix(scope: Scope) -> str:
    """Return the proxy's path prefix, such as "/tools/ab", or an empty string.

    Each proxy of a chain may add its own part, after a comma or in a new line. Anyone can send the header,
    so it is rebuilt from its segments, and the result can't name another host.
    """
    return "".join(
        f"/{quote(segment, safe='%:@')}"
        for name, value in scope["headers"]
        if name == PREFIX_HEADER.lower().encode()
        for segment in re.findall(rb"[^/,\s]+", value)
        if segment.strip(b".")
    )
