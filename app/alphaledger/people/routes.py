"""Routes for tokens."""

from fastapi import APIRouter

from alphaledger.http.dependencies import Admin, Context, Id, Pages, needs
from alphaledger.http.problems import GUARDED, WITH_BODY, documented
from alphaledger.http.route import Route
from alphaledger.people import service as token_service
from alphaledger.schemas.base import Page
from alphaledger.schemas.token import IssuedToken, NewToken, Token

router = APIRouter(route_class=Route, tags=["tokens"], responses=GUARDED)


@router.post("/tokens", status_code=201, responses=WITH_BODY, openapi_extra=needs("admin"))
def issue_token(service: Context, caller: Admin, request: NewToken) -> IssuedToken:
    """Create a token. It is shown this once, and only its hash is stored."""
    return token_service.issue(service, caller, request)


@router.get("/tokens", openapi_extra=needs("admin"))
def list_tokens(service: Context, caller: Admin, paging: Pages) -> Page[Token]:
    """List the tokens, oldest first."""
    return token_service.listing(service, caller, paging)


@router.delete("/tokens/{id}", status_code=204, responses=documented(404, 409), openapi_extra=needs("admin"))
def revoke_token(service: Context, caller: Admin, id: Id) -> None:
    """Revoke a token. It stops working at once, on every replica."""
    token_service.revoke(service, caller, id)
