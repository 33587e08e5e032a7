"""Routes for ledgers."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Response

from alphaledger.http.dependencies import Admin, Context, Id, Pages, Reader, answer, needs
from alphaledger.http.problems import GUARDED, WITH_BODY, documented
from alphaledger.http.route import Route
from alphaledger.ledgers import service as ledger_service
from alphaledger.review import service as review_service
from alphaledger.schemas.base import Page
from alphaledger.schemas.ledger import Entry, EntryPaging, Ledger, NewLedger, Preset

router = APIRouter(route_class=Route, tags=["ledgers"], responses=GUARDED | documented(404))


@router.post(
    "/ledgers",
    status_code=201,
    response_model=Ledger,
    responses=WITH_BODY | {200: {"model": Ledger, "description": "It exists with the same rules"}},
    openapi_extra=needs("admin"),
)
def create_ledger(service: Context, caller: Admin, request: NewLedger) -> Response:
    """A combination of rules that has no guarantee is refused, with the reason."""
    ledger, created = ledger_service.create(service, caller, request)
    return answer(ledger, 201 if created else 200)


@router.get("/ledgers", openapi_extra=needs("read"))
def list_ledgers(service: Context, caller: Reader, paging: Pages) -> Page[Ledger]:
    """Oldest first."""
    return ledger_service.listing(service, caller, paging)


@router.get("/presets", openapi_extra=needs("read"))
def list_presets(_: Reader) -> list[Preset]:
    """The ready-made rules that a ledger can take as its `preset`, and what each finds and risks."""
    return ledger_service.presets()


@router.get("/ledgers/{name}", openapi_extra=needs("read"))
def get_ledger(service: Context, caller: Reader, name: Id) -> Ledger:
    """Its rules, guarantee and balance."""
    return ledger_service.read(service, caller, name)


@router.patch("/ledgers/{name}", responses=WITH_BODY, openapi_extra=needs("admin"))
def amend_ledger(
    service: Context,
    caller: Admin,
    name: Id,
    changes: Annotated[dict[str, Any], Body(examples=[{"alpha": 0.1}])],
) -> Ledger:
    """Change its rules, until its first draw. `review` can change at any time."""
    return review_service.amend_ledger(service, caller, name, changes)


@router.get("/ledgers/{name}/entries", openapi_extra=needs("read"))
def list_entries(
    service: Context, caller: Reader, name: Id, paging: Annotated[EntryPaging, Query()]
) -> Page[Entry]:
    """The append-only record, oldest first unless `newest_first`."""
    return ledger_service.entries(service, caller, name, paging)
