"""The dependencies that routes share, and their JSON responses."""

import base64
import binascii
import json
from typing import Annotated, Any

from fastapi import Depends, Path, Query, Request, Response
from fastapi.requests import HTTPConnection
from fastapi.security import HTTPBearer
from pydantic import BaseModel

from alphaledger.context import Service
from alphaledger.db.queries import Texts
from alphaledger.errors import Unauthenticated
from alphaledger.people.access import Caller, authenticate
from alphaledger.schemas.base import Identifier, Paging
from alphaledger.schemas.token import Scope


class _Token(HTTPBearer):
    async def __call__(self, request: HTTPConnection) -> Any:
        scheme, _, secret = request.headers.get("authorization", "").strip().partition(" ")
        if scheme.lower() == "basic":
            try:
                user, _, password = base64.b64decode(secret).decode().partition(":")
                return password or user  # Segment's libraries send a write key as the user name.
            except (binascii.Error, ValueError):
                raise Unauthenticated("the Basic credentials are not valid base64 text") from None
        if scheme.lower() != "bearer":
            raise Unauthenticated(
                'send a token, as "Authorization: Bearer TOKEN" or as the password of Basic auth'
            )
        return secret.strip()


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


bearer = _Token(scheme_name="token", description="Also accepted as the password of Basic auth")
Context = Annotated[Service, Depends(_service)]
Secret = Annotated[str, Depends(bearer)]


def _caller(scope: Scope) -> Any:
    def caller(service: Context, secret: Secret) -> Caller:
        return authenticate(service, secret, scope)

    return Depends(caller)


Reader = Annotated[Caller, _caller("read")]
Writer = Annotated[Caller, _caller("write")]
Admin = Annotated[Caller, _caller("admin")]
Id = Annotated[Identifier, Path()]
Pages = Annotated[Paging, Query()]


def needs(scope: Scope, *, owners_only: bool = True, stores: bool | None = None) -> dict[str, Any]:
    """Declare who may call a route, for `Route` and for the OpenAPI document.

    On a ledger with `review`, only its owners may change an experiment, unless `owners_only` is false.
    A route other than a GET is taken to store something if it needs `write` or `admin`, unless `stores`
    says otherwise.
    """
    declared: dict[str, Any] = {"x-scope": scope}
    if not owners_only:
        declared["x-owners-only"] = False
    if stores is not None:
        declared["x-stores"] = stores
    return declared


def answer(body: BaseModel | str, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    text = body if isinstance(body, str) else body.model_dump_json()
    return Response(text, status, headers, "application/json")


def stored_page(page: Texts) -> Response:
    """Answer with a page whose items are already JSON text."""
    items, cursor = page
    return answer(f'{{"items":[{",".join(items)}],"next":{json.dumps(cursor)}}}')
