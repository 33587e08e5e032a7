"""Deliver one message, as Standard Webhooks describes it, to an address that is allowed."""

import asyncio
import logging
import socket
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import cache
from http import HTTPStatus
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

import httpx
from standardwebhooks import Webhook

from alphaledger.context import now
from alphaledger.errors import Invalid
from alphaledger.webhooks.store import OutboxMessage

NAT64 = IPv6Network("64:ff9b::/96")
TIMEOUT_SECONDS = 15
OVERLOADED = HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT

# Reading the certificates takes far longer than a delivery.
_tls = cache(httpx.create_ssl_context)
_pending_look_ups: dict[str, Future[list[str]]] = {}

log = logging.getLogger(__name__)


def is_public(text: str) -> bool:
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        # These carry an IPv4 address inside, and that is where the packets end up.
        carried = (
            IPv4Address(address.packed[-4:]) if address in NAT64 else address.ipv4_mapped or address.sixtofour
        )
        if carried:
            return is_public(str(carried))
        if address.is_reserved or address.is_site_local:
            return False
    return address.is_global and not address.is_multicast


def look_up(host: str) -> Future[list[str]]:
    """Resolve a host. Connect to the addresses, since the name may resolve differently next time.

    The system's resolver can't be interrupted. So each name gets its own thread, which concurrent
    callers share, and a slow name blocks neither a shared thread pool nor the process's exit.
    """
    answer: Future[list[str]] = Future()
    answer.set_running_or_notify_cancel()  # A caller that times out must not cancel it for the others.

    def resolve() -> None:
        try:
            try:
                found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
            finally:
                del _pending_look_ups[host]
            answer.set_result([str(info[4][0]) for info in found])
        except Exception as error:
            answer.set_exception(error)

    shared = _pending_look_ups.setdefault(host, answer)
    if shared is answer:
        threading.Thread(target=resolve, name="look-up", daemon=True).start()
    return shared


def require_allowed(host: str, addresses: list[str], allow_private: bool) -> None:
    if not allow_private and not all(map(is_public, addresses)):
        raise Invalid(
            f'"{host}" is a private, loopback or link-local address;'
            " to allow such targets, set ALPHALEDGER_WEBHOOKS_ALLOW_PRIVATE=true"
        )


@dataclass(frozen=True)
class DeliveryResult:
    error: str | None = None
    gone: bool = False
    overloaded: bool = False
    retry_after: float = 0  # Seconds.


async def attempt(message: OutboxMessage, allow_private: bool) -> DeliveryResult:
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            response = await _post(message, allow_private)
    except Invalid as refusal:
        return DeliveryResult(str(refusal))
    except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as failure:
        # Only the type is stored, since the message may hold the URL, which may be a secret.
        return DeliveryResult(f"the endpoint could not be reached ({type(failure).__name__})")
    except Exception as failure:  # It counts as a failed attempt, so that the retries come to an end.
        log.exception("a webhook could not be sent")
        return DeliveryResult(f"the service failed to send it ({type(failure).__name__}); see its log")
    if response.is_success:
        return DeliveryResult()
    return DeliveryResult(
        f"the endpoint answered {response.status_code}",
        gone=response.status_code == HTTPStatus.GONE,
        overloaded=response.status_code in OVERLOADED,
        retry_after=_seconds(response.headers.get("Retry-After", "")),
    )


def _seconds(retry_after: str) -> float:
    """Parse `Retry-After`, which holds seconds or a date (RFC 9110, 10.2.3). Anything else is no wait."""
    if retry_after.isdecimal():
        return float(retry_after)
    try:
        date = parsedate_to_datetime(retry_after)
    except (ValueError, OverflowError):
        return 0
    return max(0, (date.replace(tzinfo=date.tzinfo or UTC) - now()).total_seconds())


async def _post(message: OutboxMessage, allow_private: bool) -> httpx.Response:
    """Sign and send the message. The response's body is not read."""
    url = httpx.URL(str(message.endpoint.request.url))
    host = url.raw_host.decode()
    addresses = await asyncio.wrap_future(look_up(host))
    require_allowed(host, addresses, allow_private)
    time = now()
    signatures = (Webhook(secret).sign(message.id, time, message.body) for secret in message.endpoint.secrets)
    headers = {
        "Host": url.netloc.decode(),
        "Content-Type": "application/json",
        "webhook-id": message.id,
        "webhook-timestamp": str(int(time.timestamp())),
        "webhook-signature": " ".join(signatures),
    }
    # Retries rotate through the addresses, so that an unreachable one doesn't block the message.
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
