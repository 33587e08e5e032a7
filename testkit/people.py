"""People who are signed in, for tests that are not about the identity provider."""

from alphaledger.people import directory
from alphaledger.people.access import OPERATOR
from alphaledger.schemas.people import Rights

# Nothing is ever sent to this issuer.
SIGN_ON = {
    "oidc_issuer": "http://127.0.0.1:9/issuer",
    "oidc_client_id": "alphaledger",
    "oidc_client_secret": "secret",
    "public_url": "http://127.0.0.1:9",
}


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def identity(name, groups=(), **fields):
    usual = {"issuer": SIGN_ON["oidc_issuer"], "subject": name, "verified_email": f"{name}@shop.example"}
    return directory.Identity(**usual | {"full_name": name.title(), "groups": list(groups)} | fields)


def session(service, name, groups=(), **fields):
    """Headers that carry a new session."""
    return bearer(directory.sign_in(service, identity(name, groups, **fields)).token)


def person(service, name, scope="write", groups=(), **rights):
    """Headers that carry a session of somebody who is given these rights."""
    directory.grant(service, OPERATOR, f"{name}@shop.example", Rights(scope=scope, **rights))
    return session(service, name, groups)
