"""One try at one exam. Any number of tries may overlap or die, and it still ends once."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from scopewise_inference.analyser import Analysis
from scopewise_inference.runtime.profiling import Profile, step
from scopewise_media.recording import open_recording
from scopewise_schemas.errors import InputError
from scopewise_service.errors import NotFoundError, is_disk_full, storage_trouble
from scopewise_service.exams.previews import PreviewWriter
from scopewise_service.exams.records import Attempt, Record
from scopewise_service.exams.store import ExamStore
from scopewise_service.ids import Ref
from scopewise_service.library import Library
from scopewise_service.metrics import Metrics
from scopewise_service.precedence import Precedence
from scopewise_service.settings import Settings
from scopewise_service.storage.scratch import Scratch

logger = logging.getLogger(__name__)

_HEARTBEAT_S = 0.5
_SUSPECT_AFTER = 2
"""An exam that broke off this often goes to the back. At the front it would hold up all others, or,
if it is not the cause, use up its tries on every worker that is in trouble."""


class _AbandonedError(Exception):
    """The exam was erased, or the process is stopping."""


class _Lease:
    """Tells other workers that this one is alive, and learns whether the exam still exists."""

    def __init__(self, store: ExamStore, ref: Ref, number: int) -> None:
        self.progress = 0.0
        self.erased = False
        self._store, self._ref, self._number = store, ref, number

    def report(self, progress: float) -> None:
        self.progress = min(progress, 1.0)

    @contextmanager
    def renewed(self) -> Iterator[None]:
        def beat() -> None:
            while not over.wait(_HEARTBEAT_S) and not self.erased:
                with suppress(OSError):
                    self._renew()

        self._renew()
        over, heart = threading.Event(), threading.Thread(target=beat, name="heartbeat")
        heart.start()
        try:
            yield
        finally:
            over.set()
            heart.join()

    def _renew(self) -> None:
        if self._store.exists(self._ref):
            now = Attempt(
                number=self._number, running=True, progress=self.progress, alive_at=time.time()
            )
            self._store.note(self._ref, now)
        else:
            self.erased = True


class Examiner:
    def __init__(
        self,
        settings: Settings,
        store: ExamStore,
        library: Library,
        scratch: Scratch,
        precedence: Precedence,
        metrics: Metrics,
    ) -> None:
        self._store, self._library, self._scratch = store, library, scratch
        self._precedence, self._metrics = precedence, metrics
        self._max_attempts, self._max_previews = settings.max_attempts, settings.max_previews
        # A process that is alone knows that whoever had an exam before it is dead.
        self._lease_s = settings.lease_s if settings.redis_url else 0
        self.give_up = threading.Event()
        """Set to put running exams back in the queue."""

    def examine(self, ref: Ref) -> None:
        """This blocks. An exam that it doesn't end stays pending, and is offered again."""
        try:
            with suppress(NotFoundError):
                record = self._store.record(ref)
                if not self._store.outcome(ref, record):
                    self._take(ref, record)
            self._store.settle(ref)
        except OSError as error:
            self._metrics.storage_errors.inc()
            logger.exception(storage_trouble(error), extra={"exam": ref.id})

    def _take(self, ref: Ref, record: Record) -> None:
        last = self._store.attempt(ref)
        if self.give_up.is_set() or (last.running and time.time() - last.alive_at < self._lease_s):
            return
        if last.number >= self._max_attempts:
            reason = (
                f"The analysis broke off {last.number} times, and was given up. The recording may "
                "crash the worker or exhaust its memory. See the worker's log."
            )
            self._fail(ref, record, reason)
            return
        if last.number >= _SUSPECT_AFTER and self._others_waited_since(last.alive_at):
            if last.running:
                self._store.note(ref, Attempt(number=last.number, alive_at=last.alive_at))
            return
        if last.number:
            self._metrics.exam_retries.inc()
        else:
            self._metrics.exam_seconds.labels(record.task, "queue").observe(ref.age_s)
        lease = _Lease(self._store, ref, last.number + 1)
        try:
            with lease.renewed(), self._scratch.folder() as previews:
                analysis = self._analyse(ref, record, lease, previews)
                first = self._store.finish(ref, analysis.result, analysis.pictures, previews)
        except _AbandonedError:
            self._store.note(ref, Attempt(number=last.number))
        except OSError as error:
            # A full disk is not the exam's fault, so it costs no try.
            self._store.note(ref, Attempt(number=last.number + (not is_disk_full(error))))
            raise
        except InputError as error:
            self._fail(ref, record, str(error))
        except Exception:
            logger.exception("An exam failed unexpectedly", extra={"exam": ref.id})
            self._fail(ref, record, "The analysis failed unexpectedly. The log has the cause.")
        else:
            if first:
                self._ended(ref, record, "done")

    def _others_waited_since(self, moment: float) -> bool:
        for other in self._store.pending():
            if other.age_s > time.time() - moment and not self._store.attempt(other).number:
                with suppress(NotFoundError):
                    if not self._store.outcome(other, self._store.record(other)):
                        return True
        return False

    def _analyse(self, ref: Ref, record: Record, lease: _Lease, previews: Path) -> Analysis:
        def before_each_step() -> None:
            if self.give_up.is_set() or lease.erased:
                raise _AbandonedError
            self._precedence.give_way()

        logger.info("An exam has started", extra={"exam": ref.id})
        analyser = self._library.analyser(record.task, record.model)
        effort = Profile(before_each_step)
        with self._store.upload(ref, record) as folder, effort.watching():
            with step("decode"):
                recording = open_recording(sorted(folder.iterdir()))
            footage = PreviewWriter(recording, previews, self._max_previews)
            analysis = analyser.analyse(footage, record.options, lease.report)
            footage.write_index()
        self._metrics.exam_analysed(analysis, effort)
        return analysis

    def _fail(self, ref: Ref, record: Record, reason: str) -> None:
        if self._store.fail(ref, reason):
            self._ended(ref, record, "failed")

    def _ended(self, ref: Ref, record: Record, status: str) -> None:
        self._metrics.exams.labels(record.task, status).inc()
        logger.info("An exam has ended", extra={"exam": ref.id, "status": status})
