"""Let a page on any site call the routes whose token is meant to be public, and no other route."""

import re

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

# Each pattern matches a method and a path.
PUBLIC_ROUTES = (
    "POST /events",
    "POST /experiments/[^/]+/exposures",
    # Segment's and RudderStack's libraries call these.
    "POST (/beacon)?/v1/[^/]+",
    "GET /v1/projects/[^/]+/settings",
    "GET /sourceConfig/?",
    # GrowthBook's SDKs call these.
    "POST /track",
    "GET /api/features/[^/]+",
)
_PUBLIC_ROUTE = re.compile("|".join(PUBLIC_ROUTES))


class CrossOrigin:
    """Middleware that allows any origin on the public routes, and hides cookies from them.

    Another site can make a browser send its cookies, so on these routes only a token may identify the caller.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self._for_any_origin = CORSMiddleware(
            app,
            allow_origins=["*"],
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=["Retry-After"],
            max_age=86_400,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not _PUBLIC_ROUTE.fullmatch(f"{_method(scope)} {scope['path']}"):
            return await self.app(scope, receive, send)
        scope["headers"] = [(name, value) for name, value in scope["headers"] if name != b"cookie"]
        await self._for_any_origin(scope, receive, send)


def _method(scope: Scope) -> str:
    """Return the request's method or, for a preflight, the method that it asks about."""
    method: str = scope["method"]
    if method == "OPTIONS":
        method = dict(scope["headers"]).get(b"access-control-request-method", b"").decode("latin-1")
    return method
