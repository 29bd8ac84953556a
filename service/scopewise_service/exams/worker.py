"""Analyses exams, and stores their results and previews."""

import logging
import threading
from contextlib import closing, suppress
from pathlib import Path

from scopewise_inference.analyser import Analysis
from scopewise_inference.runtime.profiling import Profile, step
from scopewise_media.recording import open_recording
from scopewise_media.withholding import is_withheld_in
from scopewise_schemas.errors import InputError
from scopewise_service.errors import NotFoundError, explain_storage_error, is_disk_full
from scopewise_service.exams.previews import PreviewWriter
from scopewise_service.exams.records import Attempt, ExamRecord
from scopewise_service.exams.recovery import Lease, RetryPolicy
from scopewise_service.exams.store import ExamStore
from scopewise_service.ids import Ref
from scopewise_service.metrics import Metrics
from scopewise_service.model_manager import ModelManager
from scopewise_service.priority import LivePriority
from scopewise_service.settings import Settings
from scopewise_service.storage.scratch import Scratch

logger = logging.getLogger(__name__)


class _AbandonedError(Exception):
    """The exam was erased, or the process is stopping."""


class ExamWorker:
    """Analyses exams. Any number of attempts may overlap or die, and an exam still ends once."""

    def __init__(
        self,
        settings: Settings,
        store: ExamStore,
        models: ModelManager,
        scratch: Scratch,
        priority: LivePriority,
        metrics: Metrics,
    ) -> None:
        self._store, self._models, self._scratch = store, models, scratch
        self._priority, self._metrics = priority, metrics
        self._retries, self._max_previews = RetryPolicy(settings, store), settings.max_previews
        self.give_up = threading.Event()
        """Setting this puts running exams back in the queue."""

    def run(self, ref: Ref) -> None:
        """Make one blocking attempt. An exam that it doesn't end stays pending, to be retried."""
        try:
            with suppress(NotFoundError):
                record = self._store.record(ref)
                if not self._store.outcome(ref, record):
                    self._take(ref, record)
            self._store.settle(ref)
        except OSError as error:
            self._metrics.storage_errors.inc()
            logger.exception(explain_storage_error(error), extra={"exam": ref.id})

    def _take(self, ref: Ref, record: ExamRecord) -> None:
        last = self._store.attempt(ref)
        if self.give_up.is_set() or self._retries.is_leased(last):
            return
        if reason := self._retries.why_give_up(last):
            self._fail(ref, record, reason)
            return
        if self._retries.defers(ref, last):
            return
        if last.number:
            self._metrics.exam_retries.inc()
        else:
            self._metrics.exam_seconds.labels(record.task, "queue").observe(ref.age_s)
        lease = Lease(self._store, ref, last.number + 1)
        try:
            with lease.renewed(), self._scratch.folder() as previews:
                analysis = self._analyse(ref, record, lease, previews)
                first = self._store.finish(ref, analysis.result, analysis.pictures, previews)
        except _AbandonedError:
            self._store.save_attempt(ref, Attempt(number=last.number))
        except OSError as error:
            # A full disk is not the exam's fault, so it costs no try.
            self._store.save_attempt(ref, Attempt(number=last.number + (not is_disk_full(error))))
            raise
        except InputError as error:
            self._fail(ref, record, str(error))
        except Exception:
            logger.exception("An exam failed unexpectedly", extra={"exam": ref.id})
            self._fail(ref, record, "The analysis failed unexpectedly. The log has the cause.")
        else:
            if first:
                self._ended(ref, record, "done")

    def _analyse(self, ref: Ref, record: ExamRecord, lease: Lease, previews: Path) -> Analysis:
        def before_each_step() -> None:
            if self.give_up.is_set() or lease.erased:
                raise _AbandonedError
            self._priority.yield_to_streams()

        logger.info("An exam has started", extra={"exam": ref.id})
        analyser = self._models.analyser(record.task, record.model)
        profile = Profile(before_each_step)
        with self._store.upload(ref, record) as folder, profile.watching():
            with step("decode"):
                recording = open_recording(sorted(folder.iterdir()))
            with closing(PreviewWriter(recording, previews, self._max_previews)) as source:
                analysis = analyser.analyse(source, record.options, lease.report)
                source.write(is_withheld_in(analysis.result))
        self._metrics.exam_analysed(analysis, profile)
        return analysis

    def _fail(self, ref: Ref, record: ExamRecord, reason: str) -> None:
        if self._store.fail(ref, reason):
            self._ended(ref, record, "failed")

    def _ended(self, ref: Ref, record: ExamRecord, status: str) -> None:
        self._metrics.exams.labels(record.task, status).inc()
        logger.info("An exam has ended", extra={"exam": ref.id, "status": status})
