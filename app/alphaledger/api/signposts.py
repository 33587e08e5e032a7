"""Lead a person who typed or followed a wrong address to the dashboard's page for it."""

from html import escape
from urllib.parse import quote

from fastapi import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from alphaledger.api.pages import HEADERS, POLICY, STATIC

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
