"""Defines the settings that say who may call."""

from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import Field, FilePath, SecretStr, field_validator, model_validator

from scopewise_schemas.access import LOCAL_OWNER, WORKSPACE_RULE, Role, is_workspace
from scopewise_service.settings.base import CommaSeparated, SettingsGroup

_ROLES = "viewer, clinician or admin"


class WorkspaceKey(NamedTuple):
    workspace: str
    role: Role
    key: SecretStr

    @classmethod
    def parse(cls, entry: SecretStr) -> Self:
        """Read `WORKSPACE:ROLE:KEY`. No error quotes a part, since any could be the key."""
        workspace, _, rest = entry.get_secret_value().partition(":")
        role, _, key = rest.partition(":")
        if not (key.strip() and role in set(Role)):
            raise ValueError(f"write each as WORKSPACE:ROLE:KEY, where ROLE is {_ROLES}")
        return cls(_checked_workspace(workspace), Role(role), SecretStr(key.strip()))


class AccessSettings(SettingsGroup):
    api_keys: CommaSeparated[SecretStr] = ()
    workspace_keys: CommaSeparated[SecretStr] = ()
    allow_no_keys: bool = False
    allowed_hosts: CommaSeparated[str] = ()
    allowed_origins: CommaSeparated[str] = ()
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    audit_log: Path | None = None

    oidc_issuer: str | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None
    oidc_audience: str | None = None
    oidc_scopes: str = "openid profile email"
    oidc_role_claim: str = "roles"
    oidc_roles: CommaSeparated[str] = tuple(f"{role}={role}" for role in Role)
    oidc_workspace_claim: str | None = None
    oidc_workspace: str = LOCAL_OWNER
    session_s: Annotated[int, Field(gt=0, le=365 * 24 * 3600)] = 12 * 3600

    @property
    def has_keys(self) -> bool:
        return bool(self.api_keys or self.workspace_keys)

    @property
    def checks_callers(self) -> bool:
        return self.has_keys or self.oidc_issuer is not None

    @field_validator("allowed_origins")
    @classmethod
    def _as_browsers_send_them(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(origin.lower().rstrip("/") for origin in origins)

    @field_validator("oidc_issuer")
    @classmethod
    def _cannot_be_forged_on_the_way(cls, issuer: str | None) -> str | None:
        if issuer is not None:
            url = urlsplit(issuer)
            host = url.hostname or ""
            schemes = ("https", "http") if is_loopback(host) else ("https",)
            if not host or url.scheme not in schemes:
                raise ValueError("give an https:// URL, or an http:// one on this machine")
        return issuer

    @field_validator("oidc_scopes")
    @classmethod
    def _asks_for_an_id_token(cls, scopes: str) -> str:
        return " ".join(dict.fromkeys(["openid", *scopes.replace(",", " ").split()]))

    @field_validator("oidc_roles")
    @classmethod
    def _pairs(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        for value, _, role in (entry.rpartition("=") for entry in entries):
            if not (value and role in set(Role)):
                raise ValueError(f"write each as VALUE=ROLE, where ROLE is {_ROLES}")
        return entries

    @field_validator("oidc_workspace")
    @classmethod
    def _names_a_workspace(cls, name: str) -> str:
        return _checked_workspace(name)

    @field_validator("workspace_keys")
    @classmethod
    def _can_be_parsed(cls, entries: tuple[SecretStr, ...]) -> tuple[SecretStr, ...]:
        for entry in entries:
            WorkspaceKey.parse(entry)
        return entries

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        keys = [*set(self.api_keys), *(WorkspaceKey.parse(one).key for one in self.workspace_keys)]
        if len(set(keys)) < len(keys):
            raise ValueError("a key of SCOPEWISE_WORKSPACE_KEYS is listed a second time")
        # Half of the settings must not leave a server open that is thought to be closed.
        wanted = any(
            name.startswith("oidc_") and getattr(self, name) != field.default
            for name, field in AccessSettings.model_fields.items()
        )
        if wanted and not (self.oidc_issuer and self.oidc_client_id):
            raise ValueError("sign-in needs SCOPEWISE_OIDC_ISSUER and SCOPEWISE_OIDC_CLIENT_ID")
        return self


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _checked_workspace(name: str) -> str:
    if not is_workspace(name):
        raise ValueError(f"a workspace's name has {WORKSPACE_RULE}")
    return name
