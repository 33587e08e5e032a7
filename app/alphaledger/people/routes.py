"""Routes for tokens, people and groups, and for signing in."""

from typing import Annotated

from fastapi import APIRouter, Path
from starlette.concurrency import run_in_threadpool

from alphaledger.http.dependencies import Admin, Context, Id, Pages, Reader, needs
from alphaledger.http.problems import GUARDED, WITH_BODY, documented
from alphaledger.http.route import Route
from alphaledger.people import directory, provider
from alphaledger.people import service as token_service
from alphaledger.schemas.base import Name, Page
from alphaledger.schemas.people import Group, Person, Rights, Session, SignInReturn, SignInStart, SignOn
from alphaledger.schemas.token import IssuedToken, NewToken, Token

router = APIRouter(route_class=Route, tags=["people"], responses=GUARDED)
Named = Annotated[Name, Path()]
OWN_WRITE = needs("read", stores=True)


@router.post("/tokens", status_code=201, responses=WITH_BODY, openapi_extra=needs("admin"))
def issue_token(service: Context, caller: Admin, request: NewToken) -> IssuedToken:
    """Create a token that belongs to the company. It is shown this once, and only its hash is stored."""
    return token_service.issue(service, caller, request)


@router.get("/tokens", openapi_extra=needs("admin"))
def list_tokens(service: Context, caller: Admin, paging: Pages) -> Page[Token]:
    """List the company's tokens and everybody's own, oldest first."""
    return token_service.listing(service, caller, paging)


@router.delete("/tokens/{id}", status_code=204, responses=documented(404, 409), openapi_extra=needs("admin"))
def revoke_token(service: Context, caller: Admin, id: Id) -> None:
    """Revoke a token. It stops working at once, on every replica."""
    token_service.revoke(service, caller, id)


@router.post("/me/tokens", status_code=201, responses=WITH_BODY, openapi_extra=OWN_WRITE)
def issue_own_token(service: Context, caller: Reader, request: NewToken) -> IssuedToken:
    """Create a token that acts as you, and never has more rights than you have."""
    return token_service.issue_own(service, caller, request)


@router.get("/me/tokens", responses=documented(409), openapi_extra=needs("read"))
def list_own_tokens(service: Context, caller: Reader, paging: Pages) -> Page[Token]:
    """List your own tokens, oldest first."""
    return token_service.own_listing(service, caller, paging)


@router.delete("/me/tokens/{id}", status_code=204, responses=documented(404, 409), openapi_extra=OWN_WRITE)
def revoke_own_token(service: Context, caller: Reader, id: Id) -> None:
    """Revoke one of your own tokens."""
    token_service.revoke_own(service, caller, id)


@router.get("/people", openapi_extra=needs("admin"))
def list_people(service: Context, caller: Admin, paging: Pages) -> Page[Person]:
    """List everybody who has signed in or been invited, with the rights that they have."""
    return directory.listing(service, caller, paging)


@router.put("/people/{name:path}", responses=WITH_BODY | documented(404), openapi_extra=needs("admin"))
def grant_rights(service: Context, caller: Admin, name: Named, request: Rights) -> Person:
    """Give a person rights of their own, or invite an email address. `{}` leaves it to their groups."""
    return directory.grant(service, caller, name, request)


@router.delete(
    "/people/{name:path}", status_code=204, responses=documented(404), openapi_extra=needs("admin")
)
def remove_person(service: Context, caller: Admin, name: Named) -> None:
    """Shut a person out, end their sessions and revoke their tokens."""
    directory.remove(service, caller, name)


@router.get("/groups", openapi_extra=needs("admin"))
def list_groups(service: Context, caller: Admin, paging: Pages) -> Page[Group]:
    """List the identity provider's groups that have been given rights."""
    return directory.group_listing(service, caller, paging)


@router.put("/groups/{name:path}", responses=WITH_BODY | documented(404), openapi_extra=needs("admin"))
def set_group(service: Context, caller: Admin, name: Named, request: Rights) -> Group:
    """Give rights to the members of one of the identity provider's groups. They apply at once."""
    return directory.set_group(service, caller, name, request)


@router.delete(
    "/groups/{name:path}", status_code=204, responses=documented(404), openapi_extra=needs("admin")
)
def remove_group(service: Context, caller: Admin, name: Named) -> None:
    """Take a group's rights away."""
    directory.remove_group(service, caller, name)


@router.get("/sign-in")
async def get_sign_on(service: Context) -> SignOn:
    """Say whether single sign-on is set up. It needs no token."""
    return SignOn(enabled=service.settings.oidc_issuer is not None)


@router.post("/sign-in", responses=documented(409))
async def start_sign_in(service: Context) -> SignInStart:
    """Begin to sign in, as the dashboard does. It needs no token, and stores nothing."""
    return await provider.start(service.settings)


@router.post("/session", status_code=201, responses=WITH_BODY)
async def finish_sign_in(service: Context, request: SignInReturn) -> Session:
    """Finish signing in. The session's secret is then sent like any token."""
    identity = await provider.identify(service.settings, request)
    session = await run_in_threadpool(directory.sign_in, service, identity)
    return Session.model_validate(session, from_attributes=True)


@router.delete("/session", status_code=204, responses=documented(404, 409), openapi_extra=OWN_WRITE)
def sign_out(service: Context, caller: Reader) -> None:
    """End your session, on every replica."""
    token_service.close_session(service, caller)
