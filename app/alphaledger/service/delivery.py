"""One attempt to deliver a message, as Standard Webhooks describes it."""

import asyncio
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import cache
from http import HTTPStatus

import httpx
from standardwebhooks import Webhook

from alphaledger.errors import Invalid
from alphaledger.service.context import now
from alphaledger.service.targets import allowed, look_up
from alphaledger.store.webhooks import Outgoing

TIMEOUT_SECONDS = 15
OVERLOADED = HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT

# Reading the certificates takes far longer than a delivery.
_tls = cache(httpx.create_ssl_context)


@dataclass(frozen=True)
class Outcome:
    error: str | None = None
    gone: bool = False
    overloaded: bool = False
    retry_after: float = 0  # Seconds.


async def attempt(message: Outgoing, allow_private: bool) -> Outcome:
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            response = await _post(message, allow_private)
    except Invalid as refusal:
        return Outcome(str(refusal))
    except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as failure:
        # Only its kind: the text may hold the URL, which may be a secret.
        return Outcome(f"the endpoint could not be reached ({type(failure).__name__})")
    if response.is_success:
        return Outcome()
    return Outcome(
        f"the endpoint answered {response.status_code}",
        gone=response.status_code == HTTPStatus.GONE,
        overloaded=response.status_code in OVERLOADED,
        retry_after=_seconds(response.headers.get("Retry-After", "")),
    )


def _seconds(retry_after: str) -> float:
    """The header holds seconds or a date (RFC 9110, 10.2.3). Anything else asks for no wait."""
    if retry_after.isdecimal():
        return float(retry_after)
    try:
        date = parsedate_to_datetime(retry_after)
    except (ValueError, OverflowError):
        return 0
    return max(0, (date.replace(tzinfo=date.tzinfo or UTC) - now()).total_seconds())


async def _post(message: Outgoing, allow_private: bool) -> httpx.Response:
    """The answer's body is not read."""
    url = httpx.URL(str(message.endpoint.request.url))
    host = url.raw_host.decode()
    addresses = allowed(host, await asyncio.wrap_future(look_up(host)), allow_private)
    time = now()
    headers = {
        "Host": url.netloc.decode(),
        "Content-Type": "application/json",
        "webhook-id": message.id,
        "webhook-timestamp": str(int(time.timestamp())),
        "webhook-signature": Webhook(message.endpoint.secret).sign(message.id, time, message.body),
    }
    # Retries go round the addresses, so that an unreachable one doesn't hold the message for good.
    pinned = url.copy_with(host=addresses[(message.attempt - 1) % len(addresses)])
    # A transport of its own keeps the client from using a proxy, which would resolve the name again.
    transport = httpx.AsyncHTTPTransport(verify=_tls())
    async with (
        httpx.AsyncClient(transport=transport, timeout=None, follow_redirects=False) as client,
        client.stream(
            "POST", pinned, content=message.body, headers=headers, extensions={"sni_hostname": host}
        ) as response,
    ):
        return response
