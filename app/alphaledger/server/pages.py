"""Serve the dashboard and the API's description, also below a proxy's path prefix."""

import hashlib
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
from alphaledger.http.prefix import PREFIX_HEADER, forwarded_prefix

STATIC = files("alphaledger.dashboard") / "static"
SWAGGER = files("fastapi_offline") / "static"
SWAGGER_FILES = "swagger-ui-bundle.js", "swagger-ui.css"
VERSIONED = "v-"
# On some systems `mimetypes` calls a script text/plain, which a browser then refuses to run.
MEDIA_TYPES = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self';"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# The browser then refuses any string as markup. Swagger UI writes sanitized markup, so it goes without.
TEXT_ONLY = "; require-trusted-types-for 'script'; trusted-types 'none'"
HEADERS = {"Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer"}
# Browsers ask for this when they open an address. Some HTTP libraries ask for text/html, but not for this.
NAVIGATION = b"application/xhtml+xml"
REDIRECTED_STATUSES = 401, 404, 405

router = APIRouter(include_in_schema=False)


class PrefixedLocation:
    """Middleware that puts the proxy's prefix before the path in a response's `Location`.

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


class Assets(NamedTuple):
    files: dict[str, bytes]
    version: str  # It is part of their URLs, so that a browser can cache them forever.


def _read_tree(folder: Traversable, prefix: str = "") -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    for entry in sorted(folder.iterdir(), key=lambda each: each.name):
        name = prefix + entry.name
        found |= _read_tree(entry, f"{name}/") if entry.is_dir() else {name: entry.read_bytes()}
    return found


@cache
def _assets() -> Assets:
    contents = _read_tree(STATIC) | {name: (SWAGGER / name).read_bytes() for name in SWAGGER_FILES}
    return Assets(contents, VERSIONED + hashlib.sha256(b"".join(contents.values())).hexdigest()[:16])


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
    return JSONResponse(request.app.openapi() | servers, headers={"Vary": PREFIX_HEADER})


@router.get("/assets/{path:path}")
async def asset(path: str, request: Request) -> Response:
    """Serve a static file. The path is only used as a dictionary key, so it can reach no other file."""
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


def _redirect_page(scope: Scope, status: int) -> Response:
    """Return a page that leads to the dashboard. It keeps the status, so no program takes it for success."""
    # The link is relative, so that it works below any proxy's prefix.
    root = "../" * (scope["raw_path"].count(b"/") - 1) or "./"
    path, query = quote(scope["path"].strip("/"), safe="/:"), quote(scope["query_string"], safe="=&%+")
    target = root + ("docs" if path == "docs" else f"#/{path}?{query}".removesuffix("?"))
    html = (STATIC / "signpost.html").read_text("utf-8").replace("TARGET", escape(target))
    headers = HEADERS | {"Content-Security-Policy": POLICY, "Vary": "Accept"}
    return Response(
        html, status, headers | {"WWW-Authenticate": "Bearer"} if status == 401 else headers, "text/html"
    )


class BrowserRedirects:
    """Middleware that sends a person who opens an API address in a browser to its dashboard page."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "GET" or NAVIGATION not in dict(scope["headers"]).get(b"accept", b""):
            return await self.app(scope, receive, send)
        replaced = False

        async def pass_on(message: Message) -> None:
            nonlocal replaced
            if message["type"] == "http.response.start" and message["status"] in REDIRECTED_STATUSES:
                replaced = True
                await _redirect_page(scope, message["status"])(scope, receive, send)
            elif not replaced:
                await send(message)

        await self.app(scope, receive, pass_on)
