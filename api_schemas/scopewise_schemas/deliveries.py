"""Defines what is sent of an exam to other systems, and how far it has got."""

from datetime import datetime
from typing import Literal

from scopewise_schemas.base import Schema, Task
from scopewise_schemas.reviews import Verdict

DestinationKind = Literal["archive", "fhir", "webhook"]
EventKind = Literal["ended", "reviewed", "corrected"]


class Delivery(Schema):
    id: str
    """A webhook carries it as `webhook-id`."""
    kind: DestinationKind
    destination: str = ""
    """This is the destination's name in the server's settings."""
    event: EventKind
    status: Literal["waiting", "delivered", "failed"]
    attempts: int = 0
    error: str | None = None
    """This says why the last attempt failed."""
    delivered_at: datetime | None = None


class WebhookData(Schema):
    exam_id: str
    workspace: str
    task: Task
    status: Literal["done", "failed"]
    verdict: Verdict | None
    """This is the verdict of the review that the webhook tells of."""
    rerun_of: str | None


class WebhookPayload(Schema):
    """Tells that an exam has ended or was reviewed. It names no patient and no finding."""

    type: str
    """It is `exam.ended` or `exam.reviewed`."""
    timestamp: datetime
    data: WebhookData
