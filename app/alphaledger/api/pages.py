"""Routes for the dashboard and the API's description. They hold no data, so they need no token."""

import hashlib
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Annotated

from fastapi import APIRouter, Header, Request, Response
from fastapi.responses import JSONResponse

from alphaledger.api import prefix
from alphaledger.errors import NotFound

router = APIRouter(include_in_schema=False)

STATIC = files("alphaledger.dashboard") / "static"
SWAGGER = files("fastapi_offline") / "static"
# Not `mimetypes`: some systems call a script text/plain, which a browser then refuses to run.
MEDIA_TYPES = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self';"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# The browser then refuses any string as markup. Swagger UI writes sanitized markup, so it goes without.
TEXT_ONLY = "; require-trusted-types-for 'script'; trusted-types 'none'"
HEADERS = {"Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer"}


def _page(request: Request, name: str, policy: str) -> Response:
    html = (STATIC / name).read_text("utf-8")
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


def _below(folder: Traversable, above: str = "") -> dict[str, Traversable]:
    found: dict[str, Traversable] = {}
    for entry in folder.iterdir():
        found |= _below(entry, f"{above}{entry.name}/") if entry.is_dir() else {above + entry.name: entry}
    return found


@cache
def _assets() -> dict[str, Traversable]:
    """A request's path is only ever a key of this table, so it reaches no other file."""
    return _below(STATIC) | {name: SWAGGER / name for name in ("swagger-ui-bundle.js", "swagger-ui.css")}


@router.get("/assets/{path:path}")
def asset(path: str, if_none_match: Annotated[str, Header()] = "") -> Response:
    media_type = MEDIA_TYPES.get(path.rpartition(".")[2])
    if path not in _assets() or not media_type:
        raise NotFound("there is no such asset")
    content = _assets()[path].read_bytes()
    etag = hashlib.sha256(content).hexdigest()[:32]
    headers = HEADERS | {"ETag": f'"{etag}"'}
    if etag in if_none_match:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=media_type)
