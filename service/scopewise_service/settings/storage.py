"""Defines the settings that say where exams are kept and queued."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    SecretStr,
    field_validator,
)

from scopewise_service.redis_client import connect_redis
from scopewise_service.settings.base import SettingsGroup


class StorageSettings(SettingsGroup):
    data: Annotated[str, BeforeValidator(os.fspath)] = "scopewise-data"
    redis_url: SecretStr | None = None

    max_queued_exams: PositiveInt = 500
    concurrent_exams: NonNegativeInt = 1
    max_attempts: PositiveInt = 5
    lease_s: Annotated[float, Field(ge=2)] = 15

    @field_validator("data")
    @classmethod
    def _folder_or_bucket(cls, data: str) -> str:
        if "://" in data and not (data.startswith("s3://") and data[5:].strip("/")):
            raise ValueError("give a folder, or s3://BUCKET/PREFIX")
        return data

    @field_validator("redis_url")
    @classmethod
    def _names_redis(cls, url: SecretStr | None) -> SecretStr | None:
        try:
            if url:
                connect_redis(url.get_secret_value()).close()
        except ValueError:
            raise ValueError(
                "give a URL such as redis://:PASSWORD@HOST:6379/0, "
                "redis+sentinel://HOST:26379,HOST:26379/MASTER or redis+cluster://HOST:6379"
            ) from None
        return url

    @property
    def data_folder(self) -> Path | None:
        """Return the data's folder, or None when the data is in a bucket."""
        return None if self.data.startswith("s3://") else Path(self.data)
