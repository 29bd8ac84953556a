"""Stores a stream that has ended as an exam."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from scopewise_inference.analyser import nothing_usable
from scopewise_inference.ood import FOREIGN_REASON, OodCounter, all_foreign
from scopewise_inference.tasks import live_task
from scopewise_inference.tasks.base import Answers, LiveFinding
from scopewise_schemas.results import Input, Notice
from scopewise_schemas.streams import NotAssessed
from scopewise_service.errors import DamagedError
from scopewise_service.exams.records import ExamOutcome, ExamRecord
from scopewise_service.exams.store import RESULT_FILE, ExamStore
from scopewise_service.ids import new_id
from scopewise_service.live.recovery import DisplacedError, Journal, StreamHeader

_UNPAUSED_S = 0.02
"""A stream that takes no more CPU time than this to read is ended without a pause."""
_LOST_ANSWERS = Notice(
    code="partial_recording",
    message="Some of the stream's stored answers were damaged. Their time is not assessed.",
)
_LOST_PATIENT = Notice(
    code="damaged", message="The stream's stored patient was damaged. Enter the patient again."
)


def store_as_exam(
    journal: Journal,
    header: StreamHeader,
    store: ExamStore,
    draft: Path,
    end: float | Notice,
    pause: Callable[[], None],
) -> dict[str, Any]:
    """Store an ended stream as an exam, and return the stretches for its summary.

    `end` is the time at which it ended, or else a warning that says why nobody knows that.
    """
    patient, notices = None, [end] if isinstance(end, Notice) else []
    with suppress(DamagedError):
        patient = journal.patient()
    notices += [_LOST_PATIENT] if patient is None else []
    end_s = None if isinstance(end, Notice) else end
    stretches = _write_result(journal, header, draft / RESULT_FILE, end_s, notices, pause)
    record = ExamRecord(
        format=1,
        task=header.model.task,
        model=header.model.name,
        options=header.options,
        created_at=header.created_at,
        outcome=ExamOutcome(answer=new_id()),
    )
    is_first = False
    try:
        with journal.unless_erased():
            journal.check_token()
            is_first = store.add(journal.ref, record, draft, patient).outcome == record.outcome
    except DisplacedError:
        if is_first:  # Another process has erased the stream, and may have missed this exam.
            store.remove_files(journal.ref, patient)
        raise
    # Whoever stored the exam would take a journal that another had removed for an erased one.
    if is_first:
        journal.erase()
    return stretches


def _answers(journal: Journal, pause: Callable[[], None]) -> Iterator[LiveFinding | NotAssessed]:
    """Yield an answer for each step that had a frame. Hours of them give way to live frames."""
    started_s = time.thread_time()
    for segment in journal.segments():
        yield from segment.answers
        if time.thread_time() - started_s > _UNPAUSED_S:
            pause()


def _write_result(
    journal: Journal,
    header: StreamHeader,
    path: Path,
    end_s: float | None,
    notices: list[Notice],
    pause: Callable[[], None],
) -> dict[str, Any]:
    """Write the findings straight to the file, as hours of them take hundreds of megabytes."""
    task, ood_counter, answered, duration_s = live_task(header.model.task), OodCounter(), 0, 0.0

    def listing() -> Answers:
        nonlocal answered, duration_s
        for answer in _answers(journal, pause):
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
        lost = [_LOST_ANSWERS] if journal.has_lost_answers else []
        partial = end_s is None or journal.has_lost_answers
        rest = task.result(
            assessed=reason is None,
            reason=reason,
            warnings=[*ood_counter.notices(), *notices, *lost, *header.caveats],
            model=header.model,
            input=Input(duration_s=duration_s, frames_read=answered, partial=partial),
            length_s=duration_s,
            withheld=[],
            seed=header.options.seed,
            **stretches,
        )
        file.write("]," + rest.model_dump_json(exclude={task.listed_as}).removeprefix("{"))
    return stretches
