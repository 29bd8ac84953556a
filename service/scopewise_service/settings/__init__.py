"""Reads the settings from arguments or `SCOPEWISE_*` variables. docs/commands.md explains each."""

from typing import Annotated, Any

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    SecretStr,
    ValidationError,
)

from scopewise_media.limits import MAX_BYTES
from scopewise_schemas.errors import InputError, explain
from scopewise_service.settings.access import AccessSettings
from scopewise_service.settings.base import Port
from scopewise_service.settings.connections import ConnectionSettings
from scopewise_service.settings.hospital import HospitalSettings
from scopewise_service.settings.models import ModelSettings
from scopewise_service.settings.storage import StorageSettings


class Settings(
    AccessSettings, ConnectionSettings, HospitalSettings, ModelSettings, StorageSettings
):
    host: str = "127.0.0.1"
    port: Port = 8000
    metrics_port: Port | None = None
    drain_s: NonNegativeFloat = 20

    max_upload_bytes: Annotated[int, Field(gt=0, le=MAX_BYTES)] = MAX_BYTES
    upload_expiry_s: PositiveFloat = 24 * 3600
    retention_s: NonNegativeFloat = 7 * 24 * 3600
    result_retention_s: PositiveFloat | None = None
    keep_reviewed: bool = False
    max_previews: NonNegativeInt = 10_000
    pseudonym_key: Annotated[SecretStr, Field(min_length=16)] | None = None


def load_settings(**given: Any) -> Settings:
    """Read the settings. Values that are given, and not None, override the environment's."""
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        raise InputError(f"An option or SCOPEWISE_ variable is wrong: {explain(error)}") from None
