"""Keeps the console's sign-ins in storage, so that every server knows them and sees them end.

    sessions/ID.HASH    the caller, under a hash of the browser's cookie

The id gives the time of the sign-in. Storage holds nothing from which a cookie could be made.
"""

import hashlib
import secrets
from contextlib import suppress
from typing import Literal

from scopewise_schemas.access import Caller
from scopewise_schemas.base import Schema
from scopewise_service.errors import DamagedError
from scopewise_service.ids import Ref, new_id, refs_among
from scopewise_service.settings import Settings
from scopewise_service.storage.files import Files, dump

SESSION_COOKIE = "scopewise_session"


class SessionRecord(Schema):
    format: Literal[1]
    caller: Caller


class Sessions:
    """Every method blocks."""

    def __init__(self, settings: Settings, files: Files) -> None:
        self._files, self._lifetime_s = files, settings.session_s
        # A change of provider or client ends all sessions.
        self._client = f"{settings.oidc_issuer} {settings.oidc_client_id}"

    def begin(self, caller: Caller) -> str:
        """Return the new session's cookie. Expired sessions are erased on this occasion."""
        for ref in refs_among(self._files.names("sessions")):
            if ref.age_s > self._lifetime_s:
                self._files.remove(f"sessions/{ref}")
        cookie = f"{new_id()}.{secrets.token_urlsafe(32)}"
        record = SessionRecord(format=1, caller=caller)
        self._files.write(f"sessions/{self._ref(cookie)}", dump(record))
        return cookie

    def caller_with(self, cookie: str) -> Caller | None:
        ref = self._ref(cookie)
        if ref.is_well_formed and ref.age_s <= self._lifetime_s:
            with suppress(DamagedError):  # The person signs in again.
                record = self._files.load(f"sessions/{ref}", SessionRecord)
                return record.caller if record else None
        return None

    def end(self, cookie: str) -> None:
        if (ref := self._ref(cookie)).is_well_formed:
            self._files.remove(f"sessions/{ref}")

    def _ref(self, cookie: str) -> Ref:
        digest = hashlib.sha256(f"{self._client} {cookie}".encode()).hexdigest()
        return Ref(cookie.partition(".")[0], digest)
