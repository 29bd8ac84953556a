"""Analyses exams, and stores their results and previews."""

import logging
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from scopewise_inference.analyser import Analyser, Analysis
from scopewise_inference.runtime.profiling import Profile, step
from scopewise_media.recording import open_recording
from scopewise_media.withholding import is_withheld_in
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import Options
from scopewise_service.errors import NotFoundError, explain_storage_error
from scopewise_service.exams.previews import PreviewWriter
from scopewise_service.exams.records import Attempt, ExamRecord
from scopewise_service.exams.recovery import Lease, RetryPolicy
from scopewise_service.exams.store import ExamStore
from scopewise_service.ids import Ref
from scopewise_service.metrics import Metrics
from scopewise_service.model_manager import ModelManager
from scopewise_service.priority import LivePriority
from scopewise_service.settings import Settings
from scopewise_service.shortage import is_shortage
from scopewise_service.storage.scratch import Scratch

logger = logging.getLogger(__name__)

_SHORTAGE = "The machine is short of descriptors, memory or threads. An exam waits."
_PAUSE_S = 1
"""A thread rests this long after the machine has failed it, since the next exam would fail too."""


class _AbandonedError(Exception):
    """The exam was erased, or the process is stopping."""


class OverrunError(_AbandonedError):
    """The exam is more work than it was allowed. It stays pending."""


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

    def expected_work(self, record: ExamRecord) -> float:
        """Estimate an exam's work, in frames at its model's defaults. Unknown work is endless."""
        if not record.facts or not (length := record.facts.length) or not length > 0:
            return math.inf
        try:
            analyser = self._models.analyser(record.task, record.model)
        except InputError:
            return math.inf
        rate = 1 if record.facts.is_stills else record.options.fps or analyser.manifest.fps
        return length * rate * _work_per_frame(analyser, record.options)

    def run(self, ref: Ref, max_work: float = math.inf) -> None:
        """Make one blocking attempt. An exam that it doesn't end stays pending, to be retried."""
        with self._outlasting_trouble(ref):
            try:
                with suppress(NotFoundError):
                    record = self._store.record(ref)
                    if not self._store.outcome(ref, record):
                        self._take(ref, record, max_work)
            finally:
                # An exam that was erased meanwhile may have no marker left to bring anyone back.
                self._despite_shortage(partial(self._store.settle, ref))

    @contextmanager
    def _outlasting_trouble(self, ref: Ref) -> Iterator[None]:
        try:
            yield
        except OverrunError:
            raise
        except Exception as error:
            if is_shortage(error):
                logger.warning(_SHORTAGE, extra={"exam": ref.id})
            elif isinstance(error, OSError):
                self._metrics.storage_errors.inc()
                logger.exception(explain_storage_error(error), extra={"exam": ref.id})
            else:
                logger.exception("An exam could not be taken or settled", extra={"exam": ref.id})
            self.give_up.wait(_PAUSE_S)

    def _despite_shortage(self, write: Callable[[], None]) -> None:
        while True:
            try:
                return write()
            except Exception as error:
                if not is_shortage(error) or self.give_up.wait(_PAUSE_S):
                    raise
                logger.warning(_SHORTAGE)

    def _take(self, ref: Ref, record: ExamRecord, max_work: float) -> None:
        last = self._store.attempt(ref)
        if self.give_up.is_set() or self._retries.is_leased(last):
            return
        if reason := self._retries.why_give_up(last):
            self._fail(ref, record, reason)
            return
        with self._retries.turn(ref, last) as has_turn:
            if has_turn:
                self._attempt(ref, record, last.number, max_work)

    def _attempt(self, ref: Ref, record: ExamRecord, tries: int, max_work: float) -> None:
        def put_back(tries: int) -> None:
            self._despite_shortage(partial(self._store.save_attempt, ref, Attempt(number=tries)))

        if tries:
            self._metrics.exam_retries.inc()
        else:
            self._metrics.exam_seconds.labels(record.task, "queue").observe(ref.age_s)
        lease = Lease(self._store, ref, tries + 1)
        try:
            with lease.renewed(), self._scratch.folder() as previews:
                analysis = self._analyse(ref, record, lease, previews, max_work)
                first = self._store.finish(ref, analysis.result, analysis.pictures, previews)
        except _AbandonedError as error:
            put_back(tries)
            if isinstance(error, OverrunError):
                raise
        except Exception as error:
            if isinstance(error, OSError) or is_shortage(error):
                put_back(tries + self._retries.costs_a_try(ref, error))
                if self._store.exists(ref):
                    raise
            elif isinstance(error, InputError):
                self._fail(ref, record, str(error))
            else:
                logger.exception("An exam failed unexpectedly", extra={"exam": ref.id})
                self._fail(ref, record, "The analysis failed unexpectedly. The log has the cause.")
        else:
            if first:
                self._ended(ref, record, "done")

    def _analyse(
        self, ref: Ref, record: ExamRecord, lease: Lease, previews: Path, max_work: float
    ) -> Analysis:
        def before_each_step() -> None:
            if self.give_up.is_set() or lease.erased:
                raise _AbandonedError
            if lease.frames * _work_per_frame(analyser, record.options) > max_work:
                raise OverrunError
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
        # Nobody must hear of the end of an exam that failed because it was erased.
        if self._store.exists(ref) and self._store.fail(ref, reason):
            self._ended(ref, record, "failed")

    def _ended(self, ref: Ref, record: ExamRecord, status: str) -> None:
        self._retries.forget(ref)
        self._metrics.exams.labels(record.task, status).inc()
        logger.info("An exam has ended", extra={"exam": ref.id, "status": status})


def _work_per_frame(analyser: Analyser, options: Options) -> float:
    """Compare a frame's work with that at the defaults, of which sampling is half at the most."""
    return (1 + analyser.effort(options)) / 2
