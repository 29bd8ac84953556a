"""Takes reviews of results, and exports the reviewed exams as datasets."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from scopewise_schemas.base import Task
from scopewise_schemas.reviews import (
    AssessmentForm,
    DatasetSummary,
    NewReview,
    Review,
    ReviewList,
)
from scopewise_service.auth import DOCUMENTED_KEY, VIEWER, Admin, Clinician, CurrentCaller, Viewer
from scopewise_service.errors import ConflictError, NotFoundError, binary, documented
from scopewise_service.exams.records import ReviewRecord
from scopewise_service.exams.store import EXAMS_PATH
from scopewise_service.ids import Ref
from scopewise_service.lifecycle import CurrentService
from scopewise_service.reviews import complete_review
from scopewise_service.reviews.archive import DatasetArchive
from scopewise_service.reviews.datasets import select
from scopewise_service.reviews.pseudonyms import Pseudonyms, read_key
from scopewise_service.storage.files import dump
from scopewise_service.tasks import TASKS

router = APIRouter(tags=["reviews"], dependencies=[DOCUMENTED_KEY])

_Phantoms = Annotated[bool, Query(description="Also take exams that a phantom model answered.")]


@router.post(
    EXAMS_PATH + "/{exam_id}/reviews",
    status_code=201,
    responses=documented(
        {
            404: "No such exam.",
            409: "It has no findings, and the review has no assessment.",
            422: "The review doesn't fit it.",
        }
    ),
)
async def create_review(
    exam_id: str,
    review: NewReview,
    request: Request,
    service: CurrentService,
    owner: Clinician,
    caller: CurrentCaller,
) -> Review:
    """Accept, correct or reject a result. The model's answer and earlier reviews are kept."""
    ref = Ref(exam_id, owner)
    exam, result = await run_in_threadpool(service.reports.answered, ref, "result")
    code = review.patient or await run_in_threadpool(service.store.patient_code, ref, exam)
    fields = {"patient": code}
    if caller.subject:
        fields |= {"reviewer": caller.name or "", "signed_in_as": caller.subject}
    given = await run_in_threadpool(dump, review)
    work = partial(complete_review, given, result, fields)
    completed = await service.reports.renderer.run(work, given, result)
    record = await run_in_threadpool(ReviewRecord.model_validate_json, completed)
    await run_in_threadpool(service.store.add_review, ref, record)
    await run_in_threadpool(service.audit.record, "review", request, ref)
    return record


@router.get(EXAMS_PATH + "/{exam_id}/reviews", responses=documented({404: "No such exam."}))
def list_reviews(
    exam_id: str, request: Request, service: CurrentService, owner: Viewer
) -> ReviewList:
    """List an exam's reviews. The newest comes first, and is the one that counts."""
    ref = Ref(exam_id, owner)
    service.store.record(ref)
    service.audit.record("read", request, ref)
    names, reviews = service.store.review_names(ref), list[Review](service.store.reviews(ref))
    return ReviewList(reviews=reviews, damaged=max(len(names) - len(reviews), 0))


@router.get(
    "/v1/assessment-forms/{task}",
    dependencies=[VIEWER],
    responses=documented({404: "The task has none."}),
)
async def read_form(task: Task) -> AssessmentForm:
    """Return the fields and choices of a review's `assessment`, in the reports' words."""
    if terms := TASKS[task].assessment:
        return terms.form
    raise NotFoundError(f"A review of a {task} exam takes no assessment.")


@router.get("/v1/datasets/{task}", responses=documented({}))
def describe_dataset(
    task: Task, service: CurrentService, owner: Viewer, phantoms: _Phantoms = False
) -> DatasetSummary:
    """Say how many reviewed exams the task's dataset holds, and why others are left out."""
    return select(service.store, owner, task, phantoms=phantoms).summary


@router.get(
    "/v1/datasets/{task}/archive",
    response_class=StreamingResponse,
    responses=binary("application/zip") | documented({409: "It is empty."}),
)
def export_dataset(
    task: Task, request: Request, service: CurrentService, owner: Admin, phantoms: _Phantoms = False
) -> StreamingResponse:
    """Return the recordings and their labels. Unpacked, `scopewise train` reads them."""
    selection = select(service.store, owner, task, phantoms=phantoms)
    if not selection.exams:
        counts = (f" Left out ({why}): {count}." for why, count in selection.left_out.items())
        raise ConflictError(f"There is no reviewed {task} exam to export.{''.join(counts)}")
    pseudonyms = Pseudonyms(read_key(service.settings, service.files), owner)
    archive = DatasetArchive(service.store, service.reports, service.scratch, pseudonyms)
    audit = partial(service.audit.record, "export", request)
    return StreamingResponse(
        archive.zipped(selection, audit, service.priority.yield_to_streams),
        media_type="application/zip",
        headers={"Content-Disposition": f'attachment; filename="{task}-reviewed.zip"'},
    )
