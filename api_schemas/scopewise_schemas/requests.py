"""Refuses an oversized part of a request by its length, before any of its items is looked at.

pydantic would describe every fault, which for 300,000 empty items takes seconds and gigabytes.
"""

from typing import Any

from pydantic import BeforeValidator, ConfigDict, model_validator

from scopewise_schemas.base import Schema

MAX_KEYS = 100
"""No object of a request has nearly this many fields."""


def check_length(value: Any, limit: int, name: str = "it") -> Any:
    if isinstance(value, list | tuple | dict) and len(value) > limit:
        raise ValueError(f"{name} has {len(value):,} entries, and the limit is {limit:,}")
    return value


def at_most(limit: int) -> BeforeValidator:
    return BeforeValidator(lambda value: check_length(value, limit))


class RequestSchema(Schema):
    """Refuses unknown keys, since they are most likely misspelt."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _has_few_keys(cls, given: Any) -> Any:
        return check_length(given, MAX_KEYS, "an object")
