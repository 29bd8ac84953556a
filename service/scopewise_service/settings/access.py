"""Defines the settings that say who may call."""

from pathlib import Path

from pydantic import FilePath, SecretStr, field_validator

from scopewise_service.settings.base import CommaSeparated, SettingsGroup


class AccessSettings(SettingsGroup):
    api_keys: CommaSeparated[SecretStr] = ()
    allow_no_keys: bool = False
    allowed_hosts: CommaSeparated[str] = ()
    allowed_origins: CommaSeparated[str] = ()
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    audit_log: Path | None = None

    @field_validator("allowed_origins")
    @classmethod
    def _as_browsers_send_them(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(origin.lower().rstrip("/") for origin in origins)
