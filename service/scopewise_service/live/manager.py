"""Starts, resumes and ends streams. Only a connected stream takes a slot, or any memory."""

import logging
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from scopewise_inference.tasks import live_task
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import STREAM_OPTIONS, parse_options
from scopewise_schemas.results import Notice
from scopewise_schemas.streams import StreamQuery, Summary
from scopewise_service.exams.store import ExamStore
from scopewise_service.ids import Ref, refs_among
from scopewise_service.live.admission import Admission
from scopewise_service.live.checkpoint_cache import CheckpointCache
from scopewise_service.live.ending import store_as_exam
from scopewise_service.live.recovery import Journal, StreamHeader
from scopewise_service.live.stream import Stream
from scopewise_service.model_manager import ModelManager
from scopewise_service.priority import LivePriority
from scopewise_service.settings import Settings
from scopewise_service.storage.files import Files
from scopewise_service.storage.scratch import Scratch

logger = logging.getLogger(__name__)

_OPTIONS = set(STREAM_OPTIONS)
_LONGEST_WRITE_S = 60
"""A folder without a header, or beside its exam, is taken for a dead process's after this long."""
_ABANDONED = Notice(
    code="partial_recording",
    message="The stream broke off and was not resumed. What followed its last step is missing.",
)
_MODEL_GONE = Notice(
    code="partial_recording",
    message="The stream could not be resumed, since its model has been replaced. "
    "What followed its last step is missing.",
)
_MEMORY_DAMAGED = Notice(
    code="partial_recording",
    message="The stream could not be resumed, since its stored state was damaged. "
    "What followed its last step is missing.",
)


class StreamManager:
    """Opens and ends streams. Every method blocks."""

    def __init__(
        self,
        settings: Settings,
        models: ModelManager,
        files: Files,
        scratch: Scratch,
        cache: CheckpointCache,
        exams: ExamStore,
        priority: LivePriority,
    ) -> None:
        self._settings, self._models = settings, models
        self._files, self._scratch, self._cache = files, scratch, cache
        self._exams, self._priority = exams, priority
        self.admission = Admission(settings.max_streams)

    def __len__(self) -> int:
        return len(self.admission)

    def exists(self, ref: Ref) -> bool:
        return self._journal(ref).exists()

    def of_patient(self, owner: str, patient_id: str) -> list[Ref]:
        """List a patient's streams that are not yet an exam, connected or not."""
        return [
            ref
            for ref in refs_among(self._files.names("streams"))
            if ref.owner == owner
            and self._journal(ref).is_of(patient_id)
            and not self._exams.exists(ref)
        ]

    def new(self, ref: Ref, query: StreamQuery) -> Stream:
        """Return a new stream. Nothing of it is stored until it is admitted and started."""
        live = live_task(query.task)
        analyser = self._models.analyser(query.task, query.model or None)
        options = parse_options(query.model_dump_json(include=_OPTIONS, exclude_none=True))
        header = StreamHeader(
            format=1,
            created_at=datetime.now(UTC),
            model=analyser.model_for(options),
            caveats=analyser.caveats,
            fps=query.fps,
            options=options,
            kept_fps=live.kept_fps(analyser.manifest),
        )
        return Stream(analyser, header, self._journal(ref), self._priority)

    def start(self, stream: Stream) -> None:
        stream.journal.begin(stream.header)
        stream.journal.take_over(stream.header)

    def find(self, ref: Ref, query: StreamQuery) -> Stream:
        """Return a stored stream. It displaces no connection until it is admitted and resumed."""
        if self._exams.exists(ref):
            raise InputError(
                f"The stream has ended. Its answers are at /v1/exams/{ref.id}.", code="stream_ended"
            )
        journal = self._journal(ref)
        if not (header := journal.header()):
            raise InputError(
                "Unknown stream_id. Connect without one to start a new stream.",
                code="no_such_stream",
            )
        _check_unchanged(query, header)
        if not (analyser := self._models.version(header.model)):
            model = f"{header.model.name} {header.model.version}"
            cause = f"The stream began with {model}, which is gone."
            raise self._end_instead(journal, cause, _MODEL_GONE)
        return Stream(analyser, header, journal, self._priority)

    def resume(self, stream: Stream, from_seq: int | None) -> None:
        if checkpoint := stream.journal.take_over(stream.header, from_seq):
            try:
                stream.restore(checkpoint)
            except (ValueError, AttributeError):
                cause = "The stream's stored state is damaged."
                raise self._end_instead(stream.journal, cause, _MEMORY_DAMAGED) from None

    def end(self, stream: Stream, end_s: float) -> Summary:
        stretches = self._store(stream.journal, stream.header, end_s)
        return Summary(frames=stream.next_seq, **stretches)

    def end_abandoned(self) -> None:
        """End each stream that nobody has resumed, though some fail. Raise the first failure."""
        failure = None
        for ref in refs_among(self._files.names("streams")):
            try:
                # Its record may be damaged, another process ending it, or a client resuming it.
                with suppress(InputError):
                    self._end_if_abandoned(self._journal(ref))
            except Exception as error:
                failure = failure or error
        if failure:
            raise failure

    def _end_if_abandoned(self, journal: Journal) -> None:
        ref, patience_s = journal.ref, self._settings.resume_within_s
        if ref.age_s > _LONGEST_WRITE_S and not journal.exists():
            journal.erase()
        elif ref.age_s > patience_s and (idle_s := journal.idle_s()) > patience_s:
            if not self._exams.exists(ref):
                self._end_early(journal, _ABANDONED)
            elif idle_s > _LONGEST_WRITE_S:
                journal.erase()

    def _end_instead(self, journal: Journal, cause: str, why: Notice) -> InputError:
        """End a stream that can't be resumed, and return what its client is told."""
        if not self._end_early(journal, why):
            return InputError(f"{cause} Start a new stream.", code="no_such_stream")
        return InputError(
            f"{cause} It has ended, and its answers are at /v1/exams/{journal.ref.id}. "
            "Start a new stream.",
            code="stream_ended",
        )

    def _end_early(self, journal: Journal, why: Notice) -> bool:
        """Make an exam of a stream's answers. Return False if it had none."""
        header = journal.header()
        if not (header and (journal.take_over(header) or journal.has_gone_back)):
            journal.erase()
            return False
        self._store(journal, header, why)
        logger.info("An abandoned stream is now an exam", extra={"exam": journal.ref.id})
        return True

    def _store(self, journal: Journal, header: StreamHeader, end: float | Notice) -> dict[str, Any]:
        with self._scratch.folder() as draft:
            pause = self._priority.yield_to_streams
            return store_as_exam(journal, header, self._exams, draft, end, pause)

    def _journal(self, ref: Ref) -> Journal:
        return Journal(ref, self._files, self._cache)


def _check_unchanged(query: StreamQuery, header: StreamHeader) -> None:
    settled = {"task": header.model.task, "model": header.model.name, "fps": header.fps}
    for name, value in (settled | header.options.model_dump(include=_OPTIONS)).items():
        if getattr(query, name) not in (None, "", value):
            raise InputError(f"A resumed stream keeps its `{name}`. Leave it out, or start anew.")
