"""Serve below a proxy's path prefix, which the proxy strips and names in `X-Forwarded-Prefix`."""

import re
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

HEADER = "X-Forwarded-Prefix"
_NAME = HEADER.lower().encode()


def forwarded_prefix(scope: Scope) -> str:
    """Like "/tools/ab", or empty. Each proxy of a chain may add its own part, after a comma or in a new line.

    Anyone can send the header, so it is rebuilt from its segments: the result can't name another host.
    """
    return "".join(
        f"/{quote(segment, safe='%:@')}"
        for name, value in scope["headers"]
        if name == _NAME
        for segment in re.findall(rb"[^/,\s]+", value)
        if segment.strip(b".")
    )


class PrefixedLocation:
    """Puts the prefix before the path in any route's `Location`.

    The request's `root_path` is left alone, so that routes and limits see the same path with or without it.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not (prefix := forwarded_prefix(scope)):
            return await self.app(scope, receive, send)

        async def prefixed(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if headers.get("location", "").startswith("/"):
                    headers["location"] = prefix + headers["location"]
            await send(message)

        await self.app(scope, receive, prefixed)
