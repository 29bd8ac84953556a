"""Gathers from storage what a report is made of, for the routes and for the outbox."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath
from typing import Any

from fastapi.concurrency import run_in_threadpool

from scopewise_schemas.errors import InputError
from scopewise_schemas.reports import ReportFormat
from scopewise_schemas.results import Notice
from scopewise_service.errors import ConflictError, DamagedError, NotFoundError
from scopewise_service.exams.records import ExamRecord
from scopewise_service.exams.store import DAMAGED_OUTCOME, NO_EXAM, ExamStore
from scopewise_service.ids import Ref
from scopewise_service.reports.rendering import ReportRenderer
from scopewise_service.storage.files import dump

_DAMAGED_REVIEW = Notice(
    code="damaged", message="The latest review is damaged, so none counts. Review the exam again."
)


class StoredReports:
    def __init__(self, store: ExamStore) -> None:
        self._store, self.renderer = store, ReportRenderer()

    def answered(self, ref: Ref, wanted: str = "report") -> tuple[ExamRecord, bytes]:
        """Return an exam's record and its result's JSON. This blocks."""
        record = self._store.record(ref)
        with self._unless_erased(ref):
            if not (outcome := self._store.outcome(ref, record)):
                raise ConflictError(f"The exam has not ended, so it has no {wanted} yet.")
            if outcome is DAMAGED_OUTCOME:
                raise DamagedError(outcome.error)
            if not outcome.answer:
                raise ConflictError(f"The exam has failed, so it has no {wanted}. {outcome.error}")
            return record, self._store.result(ref, outcome)

    async def summary(self, ref: Ref) -> bytes:
        """Return an `ExamSummary` as JSON."""
        record, result = await run_in_threadpool(self.answered, ref)
        try:
            (reviews, _), warnings = await run_in_threadpool(self._reviews, ref, None), []
        except DamagedError:
            reviews, warnings = [], [_DAMAGED_REVIEW]
        code = await run_in_threadpool(self._store.patient_code, ref, record)
        return await self.renderer.summarise(result, reviews, code, warnings)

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
        urls = await self.renderer.pictures_shown(result) if has_pictures else ()
        reviews, damaged = await run_in_threadpool(self._reviews, ref, review_count)
        fields = await run_in_threadpool(self._fields, ref, record, urls)
        return await self.renderer.render(
            form, result, reviews, damaged_reviews=damaged, patient=fhir_patient, **fields
        )

    async def captures(self, ref: Ref) -> list[bytes]:
        """Return the key pictures as DICOM secondary captures, in the study of the DICOM report."""
        record, result = await run_in_threadpool(self.answered, ref)
        urls = await self.renderer.pictures_shown(result)
        fields = await run_in_threadpool(self._fields, ref, record, urls)
        return await self.renderer.captures(result, **fields)

    def _fields(self, ref: Ref, record: ExamRecord, urls: Sequence[str]) -> dict[str, Any]:
        with self._unless_erased(ref):
            return {
                "exam_id": ref.id,
                "created_at": record.created_at,
                "study": record.study,
                "patient_record": self._store.patient(ref, record),
                "pictures": {
                    url: self._store.pictures.image(ref, PurePosixPath(url).name) for url in urls
                },
            }

    def _reviews(self, ref: Ref, count: int | None) -> tuple[list[bytes], int]:
        """Return the first reviews as JSON, the newest first, and how many more are damaged."""
        names = self._store.review_names(ref)[:count]
        # If the latest is damaged, an earlier one must not stand in.
        reviews = [self._store.review(ref, name) for name in names[-1:]]
        for name in reversed(names[:-1]):
            with suppress(DamagedError):
                reviews.append(self._store.review(ref, name))
        readable = [dump(review) for review in reviews if review]
        return readable, len(names) - len(readable)

    @contextmanager
    def _unless_erased(self, ref: Ref) -> Iterator[None]:
        """Read from an exam. If it is erased meanwhile, what was read may lack its patient."""
        try:
            yield
        except (InputError, OSError):
            self._require(ref)
            raise
        self._require(ref)

    def _require(self, ref: Ref) -> None:
        if not self._store.exists(ref):
            raise NotFoundError(NO_EXAM) from None
