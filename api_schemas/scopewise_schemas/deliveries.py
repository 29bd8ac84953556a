"""Defines what is sent of an exam to other systems, and how far it has got."""

from datetime import datetime
from typing import Literal

from scopewise_schemas.base import Schema


class Delivery(Schema):
    id: str
    kind: Literal["archive", "fhir", "webhook"]
    event: Literal["ended", "reviewed", "corrected"]
    status: Literal["waiting", "delivered", "failed"]
    attempts: int = 0
    error: str | None = None
    """This says why the last attempt failed."""
    delivered_at: datetime | None = None
