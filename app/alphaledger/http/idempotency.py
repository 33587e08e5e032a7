"""Carry out a write once, however often and to whichever replica it is sent."""

import hmac
import json
import secrets
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy import Connection, select

from alphaledger.context import Service, now
from alphaledger.db.database import waiting_for
from alphaledger.db.schema import answers
from alphaledger.errors import Invalid

c = answers.c
CHUNK = 200
KEPT = timedelta(hours=24)
NONCE_BYTES = 12


def find(connection: Connection, ids: list[str]) -> dict[str, bytes]:
    return dict(connection.execute(select(c.id, c.sealed).where(c.id.in_(ids))).all())


def add(connection: Connection, sealed: dict[str, bytes], time: datetime) -> None:
    rows = [{"id": id, "sealed": answer, "created_at": time} for id, answer in sealed.items()]
    with waiting_for("this Idempotency-Key"):
        connection.execute(answers.insert(), rows)


def older(connection: Connection, time: datetime) -> list[str]:
    """Give the ids of some answers that were stored before this time."""
    return list(connection.scalars(select(c.id).where(c.created_at < time).limit(CHUNK)))


def remove(connection: Connection, ids: list[str]) -> None:
    connection.execute(answers.delete().where(c.id.in_(ids)))


@dataclass(frozen=True)
class Answer:
    status: int
    headers: dict[str, str]
    body: bytes


@dataclass(frozen=True)
class KeyedWrite:
    """A write with an `Idempotency-Key`, which is scoped to one token and target (`POST /tokens`)."""

    secret: str
    target: str
    key: str
    digest: str  # A hash of the request's query and body.

    @cached_property
    def id(self) -> str:
        return self._derived("id").hex()

    def seal(self, answer: Answer) -> bytes:
        """Encrypt an answer under the caller's token, which is not stored, as it may hold a new token."""
        head = json.dumps([self.digest, answer.status, answer.headers])
        nonce = secrets.token_bytes(NONCE_BYTES)
        packed = zlib.compress(head.encode() + b"\n" + answer.body, 1)
        return nonce + AESGCM(self._derived("seal")).encrypt(nonce, packed, None)

    def unseal(self, sealed: bytes) -> Answer:
        packed = AESGCM(self._derived("seal")).decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], None)
        head, _, body = zlib.decompress(packed).partition(b"\n")
        digest, status, headers = json.loads(head)
        if digest != self.digest:
            raise Invalid(
                "this `Idempotency-Key` was used with another body; a new request needs a new key",
                code="key_reused",
            )
        return Answer(status, headers, body)

    def _derived(self, purpose: str) -> bytes:
        return hmac.digest(
            self.secret.encode(), json.dumps([purpose, self.target, self.key]).encode(), "sha256"
        )


def once(service: Service, write: KeyedWrite, carry_out: Callable[[], Answer]) -> tuple[Answer, bool]:
    """Give the answer, and say whether it is new.

    The answer is stored in the write's own transaction, so both or neither are. A refusal is not stored.
    """
    with service.database.transaction():
        service.database.lock(f"the Idempotency-Key {write.id[:16]}")
        with service.database.read() as connection:
            sealed = find(connection, [write.id]).get(write.id)
        if sealed:
            return write.unseal(sealed), False
        answer = carry_out()
        with service.database.write() as connection:
            add(connection, {write.id: write.seal(answer)}, now())
    return answer, True


def claim(connection: Connection, writes: Sequence[KeyedWrite]) -> list[bool | Invalid]:
    """Store the keys of writes that share a transaction, and say of each write whether it is new.

    The caller holds a lock that all writes to their targets take. It answers retries itself, so no
    answer is kept.
    """
    kept = find(connection, [write.id for write in writes])
    added, outcomes = dict[str, bytes](), list[bool | Invalid]()
    for write in writes:
        try:
            if sealed := kept.get(write.id) or added.get(write.id):
                write.unseal(sealed)
            else:
                added[write.id] = write.seal(Answer(204, {}, b""))
            outcomes.append(not sealed)
        except Invalid as refusal:
            outcomes.append(refusal)
    if added:
        add(connection, added, now())
    return outcomes
