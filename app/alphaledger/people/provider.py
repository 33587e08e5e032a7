"""Sign people in through an OpenID Connect provider, by the authorization code flow with PKCE.

No replica has to remember a sign-in, and no cookie is set. The browser keeps one secret, the PKCE verifier.
The `state` and the `nonce` are hashes of it (OpenID Connect Core 1.0, section 15.5.2). The provider's
metadata and keys are fetched for each sign-in, so a rotation of its keys takes effect at once.
"""

import hashlib
import logging
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth

from alphaledger.errors import Conflict, Unauthenticated, Unavailable, quoted
from alphaledger.people.directory import Identity
from alphaledger.schemas.people import SignInReturn, SignInStart
from alphaledger.settings import Settings

TIMEOUT_SECONDS = 5
LONGEST_NAME = 150

log = logging.getLogger(__name__)


async def start(settings: Settings) -> SignInStart:
    client, verifier = _client(settings), secrets.token_urlsafe(48)
    with _explained():
        authorization = await client.create_authorization_url(
            _return_address(settings),
            state=_derived("state", verifier),
            nonce=_derived("nonce", verifier),
            code_verifier=verifier,
        )
    return SignInStart(url=authorization["url"], verifier=verifier)


async def identify(settings: Settings, returned: SignInReturn) -> Identity:
    """Exchange the code. Authlib checks the ID token's signature, issuer, audience, times and nonce."""
    client = _client(settings)
    if returned.state != _derived("state", returned.verifier):
        raise Unauthenticated("this sign-in was not started in this browser tab; sign in again")
    with _explained():
        tokens = await client.fetch_access_token(
            _return_address(settings), code=returned.code, code_verifier=returned.verifier
        )
        if "id_token" not in tokens:
            raise Unauthenticated('the provider sent no ID token; ALPHALEDGER_OIDC_SCOPES must have "openid"')
        signed = tokens["userinfo"] = await client.parse_id_token(
            tokens, _derived("nonce", returned.verifier)
        )
        # Some providers give the email only at UserInfo, and others give the groups only in the ID token.
        asked = await client.userinfo(token=tokens) if "userinfo_endpoint" in client.server_metadata else {}
    claims = {**signed, **asked}
    groups = claims.get(settings.oidc_groups_claim) or []
    return Identity(
        issuer=signed["iss"],
        subject=signed["sub"],
        verified_email=_verified_email(asked) or _verified_email(signed),
        full_name=_plain(claims.get("name") or claims.get("preferred_username") or "")[:LONGEST_NAME] or None,
        groups=sorted(set(map(_plain, groups if isinstance(groups, list) else [groups]))),
    )


def _client(settings: Settings) -> Any:
    if not (settings.oidc_issuer and settings.oidc_client_secret):
        raise Conflict("single sign-on is not set up; sign in with a token")
    return OAuth().register(
        "provider",
        client_id=settings.oidc_client_id,
        client_secret=settings.oidc_client_secret.get_secret_value(),
        issuer=settings.oidc_issuer,
        server_metadata_url=f"{settings.oidc_issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={
            "scope": settings.oidc_scopes,
            "code_challenge_method": "S256",
            "timeout": TIMEOUT_SECONDS,
        },
    )


def _return_address(settings: Settings) -> str:
    """Give the dashboard's address. It never comes from a request, whose `Host` anybody can choose."""
    return f"{(settings.public_url or '').rstrip('/')}/"


def _derived(purpose: str, verifier: str) -> str:
    return hashlib.sha256(f"{purpose} {verifier}".encode(errors="replace")).hexdigest()


def _verified_email(claims: Mapping[str, Any]) -> str | None:
    # Amazon Cognito sends the flag as text.
    return _plain(claims.get("email") or "") if claims.get("email_verified") in (True, "true") else None


def _plain(claim: object) -> str:
    return "".join(filter(str.isprintable, str(claim))).strip()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except AuthlibBaseError as error:
        log.warning("a sign-in failed: %s", quoted(error.error))
        raise Unauthenticated(
            f"the sign-in was not accepted ({error}); try again, or tell an admin"
        ) from None
    except (httpx2.HTTPError, ValueError, RuntimeError) as error:  # Authlib raises the last for bad metadata.
        log.warning("the identity provider gave no usable answer: %s", type(error).__name__)
        raise Unavailable(
            "the identity provider is not answering as it should; try again shortly. Tokens still work"
        ) from None
