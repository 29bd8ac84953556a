"""Sends an exam's failed deliveries again."""

from fastapi import APIRouter, Request

from scopewise_schemas.deliveries import Delivery
from scopewise_service.auth import DOCUMENTED_KEY, Admin
from scopewise_service.errors import documented
from scopewise_service.exams.store import EXAMS_PATH
from scopewise_service.ids import Ref
from scopewise_service.lifecycle import CurrentService

router = APIRouter(prefix=EXAMS_PATH, tags=["exams"], dependencies=[DOCUMENTED_KEY])


@router.post(
    "/{exam_id}/deliveries/{delivery_id}/retry",
    status_code=202,
    response_description="The delivery waits again.",
    responses=documented({404: "No such exam or delivery.", 409: "The delivery has not failed."}),
)
def retry_delivery(
    exam_id: str, delivery_id: str, request: Request, service: CurrentService, owner: Admin
) -> Delivery:
    """Send one of the exam's `deliveries` again, after it has failed."""
    delivery = service.outbox.retry(ref := Ref(exam_id, owner), delivery_id)
    service.audit.record("redeliver", request, ref)
    return delivery
