"""Defines what all groups of settings share."""

from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict


def _split(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (items := [item.strip() for item in value.split(",") if item.strip()]):
        raise ValueError("it is set, but lists nothing")
    return items


_Item = TypeVar("_Item")
CommaSeparated = Annotated[tuple[_Item, ...], NoDecode, BeforeValidator(_split)]
Port = Annotated[int, Field(ge=0, le=65535)]


class SettingsGroup(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="SCOPEWISE_", env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )
