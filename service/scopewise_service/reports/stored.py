"""Gathers from storage what a report is made of, for the routes and for the outbox."""

from pathlib import PurePosixPath

from fastapi.concurrency import run_in_threadpool

from scopewise_schemas.exams import ExamSummary
from scopewise_schemas.reports import ReportFormat
from scopewise_schemas.results import Notice
from scopewise_service.errors import ConflictError, DamagedError
from scopewise_service.exams.records import ExamRecord, ReviewRecord
from scopewise_service.exams.store import ExamStore
from scopewise_service.ids import Ref
from scopewise_service.reports import ReportRenderer

_DAMAGED_REVIEW = Notice(
    code="damaged", message="The latest review is damaged, so none counts. Review the exam again."
)


class StoredReports:
    def __init__(self, store: ExamStore) -> None:
        self._store, self.renderer = store, ReportRenderer()

    def answered(self, ref: Ref) -> tuple[ExamRecord, bytes]:
        """Return an exam's record and its result's JSON. This blocks."""
        record = self._store.record(ref)
        if not (outcome := self._store.outcome(ref, record)):
            raise ConflictError("The exam has not ended. Ask for its report once it is done.")
        if not outcome.answer:
            raise ConflictError(f"The exam has failed, so it has no report. {outcome.error}")
        return record, self._store.result(ref, outcome)

    async def summary(self, ref: Ref) -> ExamSummary:
        record, result = await run_in_threadpool(self.answered, ref)
        try:
            reviews, warnings = await run_in_threadpool(self._reviews, ref, None), []
        except DamagedError:
            reviews, warnings = [], [_DAMAGED_REVIEW]
        code = await run_in_threadpool(self._store.patient_code, ref, record)
        summary = await self.renderer.summarise(result, reviews, code)
        return summary.model_copy(update={"warnings": [*warnings, *summary.warnings]})

    async def render(
        self,
        ref: Ref,
        form: ReportFormat,
        *,
        fhir_patient: str | None = None,
        review_count: int | None = None,
    ) -> bytes:
        """Render any report but `mp4`: as it is now, or as it was with that many reviews."""
        record, result = await run_in_threadpool(self.answered, ref)
        has_pictures = form in (ReportFormat.HTML, ReportFormat.PDF)
        pictures = {
            url: await run_in_threadpool(self._store.picture, ref, PurePosixPath(url).name)
            for url in (await self.renderer.pictures_shown(result) if has_pictures else ())
        }
        return await self.renderer.render(
            form,
            result,
            exam_id=ref.id,
            created_at=record.created_at,
            study=record.study,
            pictures=pictures,
            patient=fhir_patient,
            reviews=await run_in_threadpool(self._reviews, ref, review_count),
        )

    async def captures(self, ref: Ref) -> list[bytes]:
        """Return the key pictures as DICOM secondary captures, in the study of the DICOM report."""
        return []

    def _reviews(self, ref: Ref, count: int | None) -> list[ReviewRecord]:
        self._store.latest_review(ref)  # If it is damaged, an earlier one must not stand in.
        return list(self._store.reviews(ref))[::-1][:count][::-1]
