"""Starts, resumes and ends streams. Only a connected stream takes a slot, or any memory."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from scopewise_inference.analyser import nothing_usable
from scopewise_inference.ood import FOREIGN_REASON, OodCounter, all_foreign
from scopewise_inference.tasks import live_task
from scopewise_inference.tasks.base import Answers
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import STREAM_OPTIONS, parse_options
from scopewise_schemas.results import Input, Notice
from scopewise_schemas.streams import NotAssessed, StreamQuery, Summary
from scopewise_service.errors import BusyError
from scopewise_service.exams.records import ExamOutcome, ExamRecord
from scopewise_service.exams.store import RESULT_FILE, ExamStore
from scopewise_service.ids import Ref, new_id, refs_among
from scopewise_service.live.checkpoint_cache import CheckpointCache
from scopewise_service.live.recovery import Journal, StreamHeader
from scopewise_service.live.stream import Stream
from scopewise_service.model_manager import ModelManager
from scopewise_service.settings import Settings
from scopewise_service.storage.files import Files
from scopewise_service.storage.scratch import Scratch

logger = logging.getLogger(__name__)

_OPTIONS = set(STREAM_OPTIONS)
_ABANDONED = Notice(
    code="partial_recording",
    message="The stream broke off and was not resumed. What followed its last step is missing.",
)
_MODEL_GONE = Notice(
    code="partial_recording",
    message="The stream could not be resumed, since its model has been replaced. "
    "What followed its last step is missing.",
)


class StreamManager:
    """Keeps count of the streams. `slot` belongs to the event loop, and the other methods block."""

    def __init__(
        self,
        settings: Settings,
        models: ModelManager,
        files: Files,
        scratch: Scratch,
        cache: CheckpointCache,
        exams: ExamStore,
    ) -> None:
        self._settings, self._models = settings, models
        self._files, self._scratch, self._cache = files, scratch, cache
        self._exams = exams
        self._connections: Counter[Ref] = Counter()

    def __len__(self) -> int:
        return len(self._connections)

    @contextmanager
    def slot(self, ref: Ref) -> Iterator[None]:
        """Hold one of the server's slots. A connection shares that of the one that it displaces."""
        if ref not in self._connections and len(self) >= self._settings.max_streams:
            raise BusyError(f"The server has its limit of {len(self)} streams. Try again later.")
        self._connections[ref] += 1
        try:
            yield
        finally:
            self._connections -= Counter([ref])

    def exists(self, ref: Ref) -> bool:
        return self._journal(ref).exists()

    def of_patient(self, owner: str, patient_id: str) -> list[Ref]:
        return []

    def start(self, ref: Ref, query: StreamQuery) -> Stream:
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
        stream = Stream(analyser, header, self._journal(ref))
        stream.journal.begin(header)
        stream.journal.take_over()
        return stream

    def resume(self, ref: Ref, query: StreamQuery) -> Stream:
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
            raise self._end_without_model(journal, header)
        stream = Stream(analyser, header, journal)
        if checkpoint := journal.take_over(query.from_seq):
            stream.restore(checkpoint)
        return stream

    def end(self, stream: Stream, end_s: float) -> Summary:
        with self._scratch.folder() as draft:
            ended = store_as_exam(stream.journal, stream.header, self._exams, draft, end_s)
        return Summary(frames=stream.next_seq, **ended)

    def end_abandoned(self) -> None:
        patience_s = self._settings.resume_within_s
        for ref in refs_among(self._files.names("streams")):
            journal = self._journal(ref)
            # Another process may be ending the same stream, or a client resuming it.
            with suppress(InputError):
                if ref.age_s > patience_s and journal.idle_s() > patience_s:
                    self._end_abandoned(journal)

    def _end_without_model(self, journal: Journal, header: StreamHeader) -> InputError:
        """End a stream whose memory no model here can read, and return what its client is told."""
        cause = f"The stream began with {header.model.name} {header.model.version}, which is gone."
        if not self._end_abandoned(journal, _MODEL_GONE):
            return InputError(f"{cause} Start a new stream.", code="no_such_stream")
        return InputError(
            f"{cause} It has ended, and its answers are at /v1/exams/{journal.ref.id}. "
            "Start a new stream.",
            code="stream_ended",
        )

    def _end_abandoned(self, journal: Journal, why: Notice = _ABANDONED) -> bool:
        """Make an exam of a stream's answers. Return False if it had none."""
        if not ((header := journal.header()) and journal.take_over()):
            journal.erase()
            return False
        with self._scratch.folder() as draft:
            store_as_exam(journal, header, self._exams, draft, None, why)
        logger.info("An abandoned stream is now an exam", extra={"exam": journal.ref.id})
        return True

    def _journal(self, ref: Ref) -> Journal:
        return Journal(ref, self._files, self._cache)


def _check_unchanged(query: StreamQuery, header: StreamHeader) -> None:
    settled = {"task": header.model.task, "model": header.model.name, "fps": header.fps}
    for name, value in (settled | header.options.model_dump(include=_OPTIONS)).items():
        if getattr(query, name) not in (None, "", value):
            raise InputError(f"A resumed stream keeps its `{name}`. Leave it out, or start anew.")


def store_as_exam(
    journal: Journal,
    header: StreamHeader,
    store: ExamStore,
    draft: Path,
    end_s: float | None,
    why: Notice = _ABANDONED,
) -> dict[str, Any]:
    """Store an ended stream as an exam, and return the stretches for its summary.

    An abandoned stream has no `end_s`, since nobody knows how long it went on. It is warned of
    with `why`.
    """
    stretches = _write_result(journal, header, draft / RESULT_FILE, end_s, why)
    record = ExamRecord(
        format=1,
        task=header.model.task,
        model=header.model.name,
        options=header.options,
        created_at=header.created_at,
        outcome=ExamOutcome(answer=new_id()),
    )
    store.add(journal.ref, record, draft)
    journal.erase()
    return stretches


def _write_result(
    journal: Journal, header: StreamHeader, path: Path, end_s: float | None, why: Notice
) -> dict[str, Any]:
    """Write the findings straight to the file, as hours of them take hundreds of megabytes."""
    task, ood_counter, answered, duration_s = live_task(header.model.task), OodCounter(), 0, 0.0

    def listing() -> Answers:
        nonlocal answered, duration_s
        for answer in journal.answers():
            answered, duration_s = answered + 1, header.end_of_step(answer.time_s)
            if isinstance(answer, NotAssessed):
                yield answer.time_s, answer.reason
            else:
                file.write(
                    ("," if ood_counter.total else "")
                    + answer.model_dump_json(exclude=task.listed_without)
                )
                ood_counter.note(answer.warnings)
                yield answer.time_s, answer

    with path.open("w", encoding="utf-8") as file:
        file.write(opening := f'{{"{task.listed_as}":[')
        stretches = task.join(header.model, header.kept_fps, listing(), end_s or 0)
        duration_s = max([duration_s, *(one.end_s for one in stretches["not_assessed"][-1:])])
        reason = None if ood_counter.total else nothing_usable(stretches["not_assessed"])
        if ood_counter.is_foreign:
            file.seek(len(opening))
            file.truncate()
            reason, stretches = FOREIGN_REASON, {"not_assessed": all_foreign(duration_s)}
        abandoned = end_s is None
        rest = task.result(
            assessed=reason is None,
            reason=reason,
            warnings=[
                *ood_counter.notices(),
                *([why] if abandoned else []),
                *header.caveats,
            ],
            model=header.model,
            input=Input(duration_s=duration_s, frames_read=answered, partial=abandoned),
            length_s=duration_s,
            withheld=[],
            seed=header.options.seed,
            **stretches,
        )
        file.write("]," + rest.model_dump_json(exclude={task.listed_as}).removeprefix("{"))
    return stretches
