"""HTTP to the service: retries, and problem documents raised as the refusals that they describe."""

import hashlib
import json
import os
import re
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, TypeAdapter, ValidationError
from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    retry_if_result,
    stop_after_attempt,
    wait_exponential,
    wait_random,
)

from alphaledger import __version__
from alphaledger.errors import ErrorDetail, Invalid, Refusal, Unauthenticated, Unavailable, refusal_for
from alphaledger.schemas.base import Page

DEFAULT_URL = "http://127.0.0.1:8000"
Model = TypeVar("Model", bound=BaseModel)
_ERRORS = TypeAdapter(list[ErrorDetail])
_TRANSIENT = (429, 502, 503, 504)
_LONGEST_PAUSE = 30.0
_BACKOFF = wait_exponential(0.25) + wait_random(0, 0.1)


def fingerprint(value: object) -> str:
    """Return a key that is the same whenever `value` is, and is fit for a header or a URL."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def path_of(*parts: str | int) -> str:
    """Join the parts of a path, so that no id or name among them can lead to another route."""
    for part in parts:
        if not str(part).strip(".") or "/" in str(part):
            raise Invalid(f'"{part}" is not an id or a name')
    return "".join("/" + quote(str(part), safe="") for part in parts)


def is_repeat(response: httpx.Response) -> bool:
    """Tell whether a batch was stored before this call, rather than by it or by one of its retries."""
    return response.status_code == 200 and not response.extensions["retried"]


def _pause(state: RetryCallState) -> float:
    """Return the seconds to wait: longer after each try, plus what the answer's Retry-After asks for."""
    pause, outcome = min(_BACKOFF(state), _LONGEST_PAUSE), state.outcome
    asked = outcome.result().headers.get("Retry-After", "") if outcome and not outcome.failed else ""
    return pause + (min(float(asked), _LONGEST_PAUSE) if asked.isdecimal() else 0)


class Connection:
    def __init__(self, url: str | None, token: str | None, timeout: float, retries: int) -> None:
        self._token = (token or os.environ.get("ALPHALEDGER_TOKEN", "")).strip()
        if not re.fullmatch(r"[ -~]*", self._token):
            raise Invalid("the token holds a line break or a character outside ASCII")
        try:
            base = httpx.URL((url or os.environ.get("ALPHALEDGER_URL") or DEFAULT_URL).strip())
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host:
            raise Invalid(f"the service's URL must look like {DEFAULT_URL}")
        self.url = str(base.copy_with(userinfo=b"")).rstrip("/")
        self._retries = retries
        headers = {"User-Agent": f"alphaledger/{__version__}"}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        self._http = httpx.Client(
            base_url=base, headers=headers, timeout=httpx.Timeout(timeout, connect=min(timeout, 5))
        )

    def close(self) -> None:
        self._http.close()

    def send(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, Any] = {},
        headers: Mapping[str, str] = {},
        **body: Any,
    ) -> httpx.Response:
        """Return the 2xx answer. Every try of a write has the same key, so it is carried out once."""
        query = {name: value for name, value in params.items() if value is not None}
        if method != "GET":
            headers = {"Idempotency-Key": uuid.uuid4().hex, **headers}
        retrying = Retrying(
            retry=retry_if_exception_type(httpx.RequestError)
            | retry_if_result(lambda response: response.status_code in _TRANSIENT),
            wait=_pause,
            stop=stop_after_attempt(self._retries + 1),
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
            sleep=time.sleep,
        )
        try:
            response = retrying(self._http.request, method, path, params=query, headers=headers, **body)
        except httpx.RequestError as error:
            raise Unavailable(f"no answer from {self.url} ({str(error) or type(error).__name__})") from None
        if not response.is_success:
            raise self._refusal(response)
        response.extensions["retried"] = retrying.statistics["attempt_number"] > 1
        return response

    def call(self, model: type[Model], method: str, path: str, **request: Any) -> Model:
        """Send a request, and return its answer as a `model`."""
        return self.parse(model, self.send(method, path, **request))

    def parse(self, model: type[Model], response: httpx.Response) -> Model:
        try:
            return model.model_validate_json(response.content)
        except ValidationError:
            raise Refusal(
                f"{self.url} did not answer as alphaledger {__version__} does; check the URL"
            ) from None

    def items(self, model: type[Model], path: str, params: Mapping[str, Any] = {}) -> Iterator[Model]:
        """Yield a list's items, fetching its pages as they are needed."""
        params = {"limit": 1000, **params}
        while True:
            page = self.call(Page[model], "GET", path, params=params)  # type: ignore[valid-type]
            yield from page.items
            if page.next is None:
                return
            params["cursor"] = page.next

    def _refusal(self, response: httpx.Response) -> Refusal:
        """Return the refusal that an answer describes. A proxy's answer may be no problem document."""
        status = response.status_code
        if status == Unauthenticated.status and not self._token:
            return Unauthenticated("no token was given; set ALPHALEDGER_TOKEN")
        try:
            document = response.json()
            refusal = refusal_for(status, str(document["detail"]))
            refusal.code = document.get("code", refusal.code)
            refusal.errors = _ERRORS.validate_python(document.get("errors") or refusal.errors)
        except (ValueError, LookupError, TypeError):
            message = f"{self.url} answered {status} {response.reason_phrase}"
            if response.has_redirect_location:
                message += f", pointing to {response.headers['Location']}"
            refusal = refusal_for(status, message)
        refusal.interface = "python"
        return refusal
