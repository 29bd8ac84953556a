"""Gives each API key its workspace and role, and tells the operator what the settings open."""

import hashlib
import hmac
from collections.abc import Iterator

from scopewise_schemas.access import LOCAL_OWNER, Caller, Role
from scopewise_schemas.errors import InputError
from scopewise_service.exams.store import ExamStore
from scopewise_service.settings import Settings
from scopewise_service.settings.access import WorkspaceKey, is_loopback


def owner_of(key: str) -> str:
    """Return a key's name in storage and logs, by a hash too slow to give the key away."""
    return hashlib.scrypt(key.encode(), salt=b"scopewise", n=2**14, r=8, p=1, dklen=8).hex()


class ApiKeys:
    def __init__(self, settings: Settings) -> None:
        self._callers = {key.encode(): caller for key, caller in callers_by_key(settings)}

    def caller_with(self, given: bytes) -> Caller | None:
        for key, caller in self._callers.items():
            if hmac.compare_digest(given, key):
                return caller
        return None


def callers_by_key(settings: Settings) -> Iterator[tuple[str, Caller]]:
    """Yield the keys in order. A plain one is the admin of a workspace of its own."""
    for secret in settings.api_keys:
        key_id = owner_of(key := secret.get_secret_value())
        yield key, Caller(workspace=key_id, role=Role.ADMIN, key_id=key_id)
    for workspace, role, secret in map(WorkspaceKey.parse, settings.workspace_keys):
        key_id = owner_of(key := secret.get_secret_value())
        yield key, Caller(workspace=workspace, role=role, key_id=key_id)


def check_exposure(settings: Settings) -> None:
    if not (is_loopback(settings.host) or settings.checks_callers or settings.allow_no_keys):
        raise InputError(
            f"On {settings.host}, anyone on the network could read and erase exams. "
            "Set SCOPEWISE_API_KEYS, or pass --allow-no-keys if a proxy checks who calls."
        )


def hidden_exams_notice(settings: Settings, store: ExamStore) -> str | None:
    """Say so if there are exams from before keys or sign-in, and no setting opens them."""
    opened = {WorkspaceKey.parse(entry).workspace for entry in settings.workspace_keys}
    if settings.oidc_issuer and not settings.oidc_workspace_claim:
        opened.add(settings.oidc_workspace)
    if not settings.checks_callers or LOCAL_OWNER in opened:
        return None
    if not (count := len(store.ids(LOCAL_OWNER))):
        return None
    target = "key:1" if settings.api_keys else "WORKSPACE"
    return (
        f"The workspace `local` has exams ({count:,}) that no key opens. "
        f"`scopewise move local {target}` moves them."
    )
