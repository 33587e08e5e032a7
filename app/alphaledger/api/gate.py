"""Routes that answer whether to launch. Neither changes anything."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from alphaledger.api.dependencies import Context, Id, Secret, answer, needs
from alphaledger.api.problems import GUARDED, documented
from alphaledger.api.routes import Route
from alphaledger.schemas.base import Name, Request
from alphaledger.schemas.experiment import Gate
from alphaledger.service import reading

router = APIRouter(route_class=Route, tags=["gate"], responses=GUARDED | documented(404, 409))
FRESH = {"Cache-Control": "no-store"}


# Models, so that a misspelt parameter is refused: ?expct=fail would make a rollback hook fire on a pass.
class Question(Request):
    variant: Name | None = None


class Expectation(Question):
    expect: Literal["pass", "fail", "any"] = "pass"


@router.get("/experiments/{id}/gate", response_model=Gate, openapi_extra=needs("gate"))
def get_gate(service: Context, secret: Secret, id: Id, asked: Annotated[Question, Query()]) -> Response:
    """The verdict. `variant` is required when there are several treatments."""
    return answer(reading.gate(service, secret, id, asked.variant), headers=FRESH)


@router.post(
    "/experiments/{id}/gate",
    response_model=Gate,
    responses={412: {"model": Gate, "description": "The verdict is not the expected one"}},
    openapi_extra=needs("gate"),
)
def check_gate(service: Context, secret: Secret, id: Id, asked: Annotated[Expectation, Query()]) -> Response:
    """For callers that read only the status: 200 on the expected verdict. It ignores its body."""
    gate = reading.gate(service, secret, id, asked.variant)
    return answer(gate, 200 if asked.expect in (gate.verdict, "any") else 412, FRESH)
