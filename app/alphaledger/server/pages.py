"""Serve the dashboard and the API's description, also below a proxy's path prefix."""

import hashlib
import re
from functools import cache
from html import escape
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import NamedTuple
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from alphaledger.errors import NotFound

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


router = APIRouter(include_in_schema=False)

STATIC = files("alphaledger.dashboard") / "static"
SWAGGER = files("fastapi_offline") / "static"
SWAGGER_FILES = "swagger-ui-bundle.js", "swagger-ui.css"
VERSIONED = "v-"
# Not `mimetypes`: some systems call a script text/plain, which a browser then refuses to run.
MEDIA_TYPES = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self';"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# The browser then refuses any string as markup. Swagger UI writes sanitized markup, so it goes without.
TEXT_ONLY = "; require-trusted-types-for 'script'; trusted-types 'none'"
HEADERS = {"Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer"}


class Assets(NamedTuple):
    files: dict[str, bytes]
    version: str  # It stands in their addresses, so that a browser can keep them for good.


def _below(folder: Traversable, above: str = "") -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    for entry in sorted(folder.iterdir(), key=lambda each: each.name):
        name = above + entry.name
        found |= _below(entry, f"{name}/") if entry.is_dir() else {name: entry.read_bytes()}
    return found


@cache
def _assets() -> Assets:
    held = _below(STATIC) | {name: (SWAGGER / name).read_bytes() for name in SWAGGER_FILES}
    return Assets(held, VERSIONED + hashlib.sha256(b"".join(held.values())).hexdigest()[:16])


def _page(request: Request, name: str, policy: str) -> Response:
    assets = _assets()
    html = assets.files[name].decode().replace('"assets/', f'"assets/{assets.version}/')
    if getattr(request.app.state, "simulated", False):
        html = html.replace('id="simulated" hidden', 'id="simulated"')
    return Response(html, headers=HEADERS | {"Content-Security-Policy": policy}, media_type="text/html")


@router.get("/")
def dashboard(request: Request) -> Response:
    return _page(request, "index.html", POLICY + TEXT_ONLY)


@router.get("/docs")
def docs(request: Request) -> Response:
    return _page(request, "docs.html", POLICY)


@router.get("/openapi.json")
def openapi(request: Request) -> Response:
    path = forwarded_prefix(request.scope)
    servers = {"servers": [{"url": path}]} if path else {}
    return JSONResponse(request.app.openapi() | servers, headers={"Vary": HEADER})


@router.get("/assets/{path:path}")
async def asset(path: str, request: Request) -> Response:
    """A request's path is only ever a key of a table, so it reaches no other file."""
    assets = _assets()
    version, _, name = path.partition("/") if path.startswith(VERSIONED) else ("", "", path)
    media_type = MEDIA_TYPES.get(name.rpartition(".")[2])
    if name not in assets.files or not media_type:
        raise NotFound("there is no such asset")
    headers = HEADERS | {"ETag": f'"{assets.version}"'}
    # During an upgrade, a page from one release may ask a replica of another.
    if version == assets.version:
        headers["Cache-Control"] = "public, max-age=31536000, immutable"
    if assets.version in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(assets.files[name], headers=headers, media_type=media_type)


# Browsers ask for this when they open an address. Some HTTP libraries ask for text/html, but not for this.
NAVIGATION = b"application/xhtml+xml"
DEAD_ENDS = 401, 404, 405


def _signpost(scope: Scope, status: int) -> Response:
    """It keeps the status, so that no program can take it for a success."""
    # Relative, so that it holds below any proxy's prefix.
    root = "../" * (scope["raw_path"].count(b"/") - 1) or "./"
    path, query = quote(scope["path"].strip("/"), safe="/:"), quote(scope["query_string"], safe="=&%+")
    target = root + ("docs" if path == "docs" else f"#/{path}{'?' * bool(query)}{query}")
    html = (STATIC / "signpost.html").read_text("utf-8").replace("TARGET", escape(target))
    headers = HEADERS | {"Content-Security-Policy": POLICY, "Vary": "Accept"}
    return Response(
        html, status, headers | {"WWW-Authenticate": "Bearer"} if status == 401 else headers, "text/html"
    )


class Signposts:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "GET" or NAVIGATION not in dict(scope["headers"]).get(b"accept", b""):
            return await self.app(scope, receive, send)
        replaced = False

        async def pass_on(message: Message) -> None:
            nonlocal replaced
            if message["type"] == "http.response.start" and message["status"] in DEAD_ENDS:
                replaced = True
                await _signpost(scope, message["status"])(scope, receive, send)
            elif not replaced:
                await send(message)

        await self.app(scope, receive, pass_on)
