"""Starting, resuming and ending streams. Only a connected stream takes a place, or any memory."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from scopewise_inference.tasks import live_task
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import parse_options
from scopewise_schemas.streams import StreamQuery, Summary
from scopewise_service.errors import BusyError
from scopewise_service.exams.store import ExamStore
from scopewise_service.ids import Ref, refs_among
from scopewise_service.library import Library
from scopewise_service.live.ending import store_as_exam
from scopewise_service.live.journal import Journal
from scopewise_service.live.records import Head
from scopewise_service.live.stream import Stream
from scopewise_service.live.tails import Tails
from scopewise_service.settings import Settings
from scopewise_service.storage.files import Files
from scopewise_service.storage.scratch import Scratch

logger = logging.getLogger(__name__)

_OPTIONS = {"seed", "steps", "samples"}


class Streams:
    """`place` belongs to the event loop. The other methods block."""

    def __init__(
        self,
        settings: Settings,
        library: Library,
        files: Files,
        scratch: Scratch,
        tails: Tails,
        exams: ExamStore,
    ) -> None:
        self._settings, self._library = settings, library
        self._files, self._scratch, self._tails = files, scratch, tails
        self._exams = exams
        self._connections: Counter[Ref] = Counter()

    def __len__(self) -> int:
        return len(self._connections)

    @contextmanager
    def place(self, ref: Ref) -> Iterator[None]:
        """A connection shares the place of the one that it displaces."""
        if ref not in self._connections and len(self) >= self._settings.max_streams:
            raise BusyError(f"The server has its limit of {len(self)} streams. Try again later.")
        self._connections[ref] += 1
        try:
            yield
        finally:
            self._connections -= Counter([ref])

    def exists(self, ref: Ref) -> bool:
        return self._journal(ref).exists()

    def start(self, ref: Ref, query: StreamQuery) -> Stream:
        live = live_task(query.task)
        analyser = self._library.analyser(query.task, query.model or None)
        head = Head(
            format=1,
            created_at=datetime.now(UTC),
            model=analyser.model,
            caveats=analyser.caveats,
            fps=query.fps,
            options=parse_options(query.model_dump_json(include=_OPTIONS, exclude_none=True)),
            kept_fps=live.kept_fps(analyser.manifest),
        )
        stream = Stream(analyser, head, self._journal(ref))
        stream.journal.begin(head)
        stream.journal.take_over()
        return stream

    def resume(self, ref: Ref, query: StreamQuery) -> Stream:
        if self._exams.exists(ref):
            raise InputError(f"The stream has ended. Its answers are at /v1/exams/{ref.id}.")
        journal = self._journal(ref)
        if not (head := journal.head()):
            raise InputError("Unknown stream_id. Connect without one to start a new stream.")
        _check_unchanged(query, head)
        analyser = self._library.version(head.model)
        stream = Stream(analyser, head, journal)
        if checkpoint := journal.take_over(query.from_seq):
            stream.restore(checkpoint)
        return stream

    def end(self, stream: Stream) -> Summary:
        with self._scratch.folder() as draft:
            ended = store_as_exam(stream.journal, stream.head, self._exams, draft, abandoned=False)
        return Summary(frames=stream.next_seq, **ended)

    def end_abandoned(self) -> None:
        patience_s = self._settings.resume_within_s
        for ref in refs_among(self._files.names("streams")):
            journal = self._journal(ref)
            # Another process may be ending the same stream, or a client resuming it.
            with suppress(InputError):
                if ref.age_s > patience_s and journal.idle_s() > patience_s:
                    self._end_abandoned(journal)

    def _end_abandoned(self, journal: Journal) -> None:
        if (head := journal.head()) and journal.take_over():
            with self._scratch.folder() as draft:
                store_as_exam(journal, head, self._exams, draft, abandoned=True)
            logger.info("An abandoned stream is now an exam", extra={"exam": journal.ref.id})
        else:
            journal.erase()

    def _journal(self, ref: Ref) -> Journal:
        return Journal(ref, self._files, self._tails)


def _check_unchanged(query: StreamQuery, head: Head) -> None:
    settled = {"task": head.model.task, "model": head.model.name, "fps": head.fps}
    for name, value in (settled | head.options.model_dump(include=_OPTIONS)).items():
        if getattr(query, name) not in (None, "", value):
            raise InputError(f"A resumed stream keeps its `{name}`. Leave it out, or start anew.")
