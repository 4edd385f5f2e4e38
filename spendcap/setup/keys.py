"""API keys: made, checked and revoked."""

import secrets
from datetime import timedelta
from hashlib import sha256
from typing import NamedTuple, Unpack

from django.utils import timezone

from spendcap.db import audit, idempotency, sql
from spendcap.db.database import Database
from spendcap.db.locks import transaction
from spendcap.errors import InvalidError, NotAuthenticatedError, NotFoundError
from spendcap.models import ApiKey, Tenant
from spendcap.reports import records
from spendcap.rules.bodies import KeyBody, Role
from spendcap.rules.fields import check

# Noting every use would add a write to every request.
LAST_USE_PRECISION = timedelta(minutes=5)


class Caller(NamedTuple):
    key_id: int
    name: str
    role: Role
    tenant: str | None

    @property
    def actor(self) -> str:
        return f"key {self.key_id} ({self.name})" if self.name else f"key {self.key_id}"


def authenticate(secret: str) -> Caller:
    """Asks the database every time, so that a revocation takes effect at once."""
    database, now = Database(), timezone.now()
    params = {"digest": _digest(secret), "now": now, "lately": now - LAST_USE_PRECISION}
    row = database.one(sql.FIND_KEY, params)
    if row is None:
        raise NotAuthenticatedError("the API key is unknown or revoked")
    *caller, expired, used_lately = row
    if expired:
        raise NotAuthenticatedError("the API key has expired")
    if not used_lately:
        database.run(sql.NOTE_KEY_USE, {"id": caller[0], "now": now})
    return Caller(*caller)


def create_key(
    *, idempotency_key: str | None = None, actor: str = audit.PROGRAM, **body: Unpack[KeyBody]
) -> tuple[ApiKey, str | None]:
    """The key's row and its secret, which is never shown again: on a replay it is None."""
    fields = check(KeyBody, body)
    stamp = idempotency.stamp(idempotency_key, fields)
    slug = fields.pop("tenant", None)
    if slug and fields["role"] == "admin":
        raise InvalidError("an admin key cannot be bound to a tenant", field="tenant")
    secret = f"sc_{secrets.token_urlsafe(32)}"
    with transaction():
        tenant = Tenant.objects.filter(slug=slug).first()
        if slug and tenant is None:
            raise InvalidError(f"there is no tenant {slug!r}", field="tenant")
        # No lock guards an unbound key, so the constraint decides between simultaneous retries.
        new = ApiKey(tenant=tenant, digest=_digest(secret), prefix=secret[:9], **fields, **stamp)
        ApiKey.objects.bulk_create([new], ignore_conflicts=True)
        key = idempotency.replay(ApiKey.objects.filter(tenant=tenant), stamp)
        if key and key.digest != new.digest:
            return key, None
        if new.expires_at and new.expires_at <= new.created_at:
            raise InvalidError("must lie in the future", field="expires_at")
        key = ApiKey.objects.get(digest=new.digest)
        audit.record(actor, "key", str(key), None, records.key(key), tenant=slug or "")
    return key, secret


def revoke_key(key_id: int, *, actor: str = audit.PROGRAM) -> None:
    with transaction():
        key = ApiKey.objects.filter(pk=key_id).first()
        if key is None:
            raise NotFoundError(f"there is no key {key_id}")
        before = records.key(key)
        key.revoked_at = key.revoked_at or timezone.now()
        key.save(update_fields=["revoked_at"])
        audit.record(
            actor, "key", str(key), before, records.key(key), tenant=before["tenant"] or ""
        )


def _digest(secret: str) -> str:
    # The secret is 256 random bits, so a slow hash would add nothing.
    return sha256(secret.encode(errors="replace")).hexdigest()
