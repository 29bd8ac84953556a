"""Reads the settings from arguments or `SCOPEWISE_*` variables. docs/commands.md explains each."""

import os
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    BeforeValidator,
    Field,
    FilePath,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict
from redis.connection import parse_url

from scopewise_inference.runtime import Device, Precision, Runtime
from scopewise_media.limits import MAX_BYTES
from scopewise_schemas.errors import InputError, explain


def _split(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (items := [item.strip() for item in value.split(",") if item.strip()]):
        raise ValueError("it is set, but lists nothing")
    return items


_Item = TypeVar("_Item")
CommaSeparated = Annotated[tuple[_Item, ...], NoDecode, BeforeValidator(_split)]
Port = Annotated[int, Field(ge=0, le=65535)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="SCOPEWISE_", env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    host: str = "127.0.0.1"
    port: Port = 8000
    metrics_port: Port | None = None
    data: Annotated[str, BeforeValidator(os.fspath)] = "scopewise-data"
    redis_url: SecretStr | None = None
    models: Path | None = None
    device: Device = "auto"
    precision: Precision = "auto"
    threads: PositiveInt | None = None
    cache: Path | None = None

    api_keys: CommaSeparated[SecretStr] = ()
    allow_no_keys: bool = False
    allowed_hosts: CommaSeparated[str] = ()
    allowed_origins: CommaSeparated[str] = ()
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    audit_log: Path | None = None

    max_upload_bytes: Annotated[int, Field(gt=0, le=MAX_BYTES)] = MAX_BYTES
    max_queued_exams: PositiveInt = 500
    concurrent_exams: NonNegativeInt = 1
    max_attempts: PositiveInt = 5
    lease_s: Annotated[float, Field(ge=2)] = 15
    retention_s: NonNegativeFloat = 7 * 24 * 3600
    keep_reviewed: bool = False
    max_previews: NonNegativeInt = 10_000

    max_streams: PositiveInt = 16
    snapshot_every_s: PositiveInt = 10
    resume_within_s: PositiveFloat = 3600

    idle_s: PositiveFloat = 120
    drain_s: NonNegativeFloat = 20

    @field_validator("data")
    @classmethod
    def _folder_or_bucket(cls, data: str) -> str:
        if "://" in data and not (data.startswith("s3://") and data[5:].strip("/")):
            raise ValueError("give a folder, or s3://BUCKET/PREFIX")
        return data

    @field_validator("allowed_origins")
    @classmethod
    def _as_browsers_send_them(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(origin.lower().rstrip("/") for origin in origins)

    @field_validator("redis_url")
    @classmethod
    def _names_redis(cls, url: SecretStr | None) -> SecretStr | None:
        try:
            if url:
                parse_url(url.get_secret_value())  # type: ignore[no-untyped-call]
        except ValueError:
            raise ValueError("give a URL such as redis://:PASSWORD@HOST:6379/0") from None
        return url

    def runtime(self) -> Runtime:
        return Runtime(self.device, self.cache, self.precision, self.threads)

    @property
    def data_folder(self) -> Path | None:
        """Return the data's folder, or None when the data is in a bucket."""
        return None if self.data.startswith("s3://") else Path(self.data)


def load_settings(**given: Any) -> Settings:
    """Read the settings. Values that are given, and not None, override the environment's."""
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        raise InputError(f"An option or SCOPEWISE_ variable is wrong: {explain(error)}") from None
