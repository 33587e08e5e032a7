"""Where a webhook may be sent."""

import socket
import threading
from concurrent.futures import Future
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

from alphaledger.errors import Invalid

NAT64 = IPv6Network("64:ff9b::/96")

_under_way: dict[str, Future[list[str]]] = {}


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
    """The host's addresses. Connect to these, not to the name, which may resolve differently next time.

    The system's resolver can't be interrupted. So a name gets a thread of its own, which all who ask
    meanwhile share, and a slow one holds up neither a pool that others need nor the process's exit.
    """
    answer: Future[list[str]] = Future()
    answer.set_running_or_notify_cancel()  # One who gives up waiting must not cancel it for the others.

    def ask() -> None:
        try:
            try:
                found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
            finally:
                del _under_way[host]
            answer.set_result([str(info[4][0]) for info in found])
        except Exception as error:
            answer.set_exception(error)

    shared = _under_way.setdefault(host, answer)
    if shared is answer:
        threading.Thread(target=ask, name="look-up", daemon=True).start()
    return shared


def allowed(host: str, addresses: list[str], allow_private: bool) -> list[str]:
    if not allow_private and not all(map(is_public, addresses)):
        raise Invalid(
            f'"{host}" is a private, loopback or link-local address;'
            " to allow such targets, set ALPHALEDGER_WEBHOOKS_ALLOW_PRIVATE=true"
        )
    return addresses
