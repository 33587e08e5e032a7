"""Routes for the dashboard and the API's description. They hold no data, so they need no token."""

import hashlib
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import NamedTuple

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from alphaledger.api import prefix
from alphaledger.errors import NotFound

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
    path = prefix.forwarded_prefix(request.scope)
    servers = {"servers": [{"url": path}]} if path else {}
    return JSONResponse(request.app.openapi() | servers, headers={"Vary": prefix.HEADER})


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
