"""Lists and searches exams, corrects their patients, and erases them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Annotated

from fastapi import APIRouter, Query, Request

from scopewise_schemas.exams import Exam, ExamPage
from scopewise_schemas.patients import Erased, Patient, PatientErasure, TypedPatient
from scopewise_schemas.results import Notice
from scopewise_schemas.search import MAX_PAGE, ExamSearch
from scopewise_service.auth import DOCUMENTED_KEY, Admin, Clinician, Viewer
from scopewise_service.errors import ConflictError, NotFoundError, documented
from scopewise_service.exams.patients import reconcile
from scopewise_service.exams.store import EXAMS_PATH, NO_EXAM
from scopewise_service.exams.worklist import Page, describe
from scopewise_service.ids import Ref
from scopewise_service.lifecycle import CurrentService, Service
from scopewise_service.proxy import link_to

router = APIRouter(tags=["exams"], dependencies=[DOCUMENTED_KEY])

_MAX_WARNINGS, _MAX_NAME_LENGTH = 10, 40
_CORRECTING = [threading.Lock() for _ in range(64)]
"""A recording's corrections take turns, or one would undo the fields that another has set."""
_NO_INDEX = {503: "The index is still being built."}
_Before = Annotated[str | None, Query(description="Only exams older than this id.")]


@router.get(EXAMS_PATH, responses=documented({}))
def list_exams(
    request: Request,
    service: CurrentService,
    owner: Viewer,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 50,
    before: _Before = None,
) -> ExamPage:
    """List the exams, the newest first and without their results."""
    page = service.worklist.newest(owner, limit, before)
    service.audit.record("list", request, Ref("", owner))
    return _answer(page, f"{EXAMS_PATH}?limit={limit}&", request, "limit", "before")


@router.post(f"{EXAMS_PATH}/search", responses=documented(_NO_INDEX))
def search_exams(
    search: ExamSearch,
    request: Request,
    service: CurrentService,
    owner: Viewer,
    limit: Annotated[int | None, Query(ge=1, le=MAX_PAGE)] = None,
    before: _Before = None,
) -> ExamPage:
    """List and count the exams that match. For the following page, post the same body to `next`."""
    paging = {"limit": limit or search.limit, "before": before or search.before}
    page = service.worklist.search(owner, search.model_copy(update=paging))
    service.audit.record("search", request, Ref("", owner))
    return _answer(page, f"{EXAMS_PATH}/search?limit={paging['limit']}&", request, *paging)


def _answer(page: Page, path: str, request: Request, *parameters: str) -> ExamPage:
    # A mistyped filter has filtered nothing. Its value is never echoed.
    unknown = [name[:_MAX_NAME_LENGTH] for name in request.query_params if name not in parameters]
    advice = f"was ignored. The parameters are {', '.join(parameters)}."
    warnings = [
        Notice(code="unknown_parameter", message=f"The unknown parameter {name!r} {advice}")
        for name in unknown[:_MAX_WARNINGS]
    ] + [
        Notice(code="damaged", message=f"The record of the exam {exam_id} is damaged.")
        for exam_id in page.damaged[:_MAX_WARNINGS]
    ]
    return ExamPage(
        exams=page.exams,
        next=page.before and link_to(f"{path}before={page.before}", request),
        warnings=warnings,
        count=page.count,
        damaged=page.damaged,
    )


@router.patch(
    EXAMS_PATH + "/{exam_id}",
    responses=documented(
        {
            404: "No such exam.",
            409: "It is a stream that has not ended.",
            422: "It contradicts the exam's DICOM files.",
        }
    ),
)
def correct_patient(
    exam_id: str,
    correction: TypedPatient,
    request: Request,
    service: CurrentService,
    owner: Clinician,
) -> Exam:
    """Correct the fields that are sent, on all exams of the recording. Null or blank clears one."""
    ref, store = Ref(exam_id, owner), service.store
    if service.streams.exists(ref) and not store.exists(ref):
        raise ConflictError(
            "The stream has not ended. Send it a `patient` message, or correct its exam afterwards."
        )
    changed, record = correction.model_dump(exclude_unset=True), store.record(ref)
    cleared = [name for name, value in changed.items() if value is None]
    first = next(iter(store.lineage(ref, record)), ref.id)
    with _CORRECTING[hash(first) % len(_CORRECTING)]:
        typed = Patient(**describe(ref, store)[0].patient_fields | changed)
        patient = reconcile(typed, record.study, cleared)
        family = _until_none(lambda: [ref, *service.worklist.family(ref)])
        for member in chain.from_iterable(family):
            with suppress(NotFoundError):  # It was erased meanwhile.
                service.audit.record("correct", request, member)
                store.correct_patient(member, store.record(member), patient)
        return describe(ref, store)[0]


@router.delete(
    EXAMS_PATH + "/{exam_id}", status_code=204, responses=documented({404: "No such exam."})
)
def delete_exam(
    exam_id: str,
    request: Request,
    service: CurrentService,
    owner: Admin,
    reruns: Annotated[bool, Query(description="Also erase its reruns, and theirs.")] = False,
) -> None:
    """Cancel the exam or stream if it has not ended, and erase all that is stored of it."""
    ref = Ref(exam_id, owner)
    refs = [ref] if service.streams.exists(ref) or service.store.exists(ref) else []
    find_reruns = partial(service.worklist.reruns, ref) if reruns else list
    if not _erase(lambda: refs + find_reruns(), request, service):
        raise NotFoundError(NO_EXAM)


@router.post("/v1/patients/erase", responses=documented(_NO_INDEX))
def erase_patient(
    erasure: PatientErasure, request: Request, service: CurrentService, owner: Admin
) -> Erased:
    """Erase a patient's exams, reruns and streams, and their files that are not yet an exam."""
    patient, erased = (owner, erasure.patient_id), set[Ref]()

    def erase_files() -> int:
        return service.inbox.erase_patient(*patient) + service.uploads.erase_patient(*patient)

    def erase_exams() -> None:
        for part in (service.streams, service.worklist):
            erased.update(_erase(partial(part.of_patient, *patient), request, service))

    # Files and streams become exams, so they go first: none can slip between the two steps.
    try:
        files = erase_files()
    except OSError:
        erase_exams()  # Reading an upload's header takes room, which this makes on a full disk.
        files = erase_files()
    erase_exams()
    service.audit.record("erase_patient", request, Ref("", owner))
    return Erased(exams=len(erased), files=files)


def _erase(find: Callable[[], list[Ref]], request: Request, service: Service) -> set[Ref]:
    erased: set[Ref] = set()
    for refs in _until_none(find):
        # The entries come first, since an erasure that breaks off is finished later.
        for ref in refs:
            service.audit.record("erase", request, ref)
        service.sweeper.erase(*refs)
        erased.update(refs)
    return erased


def _until_none(find: Callable[[], list[Ref]]) -> Iterator[list[Ref]]:
    """Yield the exams that are found, and look again after each lot: a rerun may have come."""
    seen: set[Ref] = set()
    while refs := sorted(set(find()) - seen):
        yield refs
        seen.update(refs)
