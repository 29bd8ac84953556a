"""From an ended stream to an exam."""

from pathlib import Path
from typing import Any

from scopewise_inference.analyser import nothing_usable
from scopewise_inference.ood import UNFAMILIAR_FRAME, OodCounter
from scopewise_inference.tasks import live_task
from scopewise_inference.tasks.base import Answers
from scopewise_schemas.results import Input, Notice
from scopewise_schemas.streams import NotAssessed
from scopewise_service.exams.records import Outcome, Record
from scopewise_service.exams.store import RESULT_FILE, ExamStore
from scopewise_service.ids import new_id
from scopewise_service.live.journal import Journal
from scopewise_service.live.records import Head

_ABANDONED = Notice(
    code="partial_recording",
    message="The stream broke off and was not resumed. What followed its last step is missing.",
)


def store_as_exam(
    journal: Journal, head: Head, store: ExamStore, draft: Path, *, abandoned: bool
) -> dict[str, Any]:
    """Returns the stretches for its summary."""
    stretches = _write_result(journal, head, draft / RESULT_FILE, abandoned)
    record = Record(
        format=1,
        task=head.model.task,
        model=head.model.name,
        options=head.options,
        created_at=head.created_at,
        outcome=Outcome(answer=new_id()),
    )
    store.add(journal.ref, record, draft)
    journal.erase()
    return stretches


def _write_result(journal: Journal, head: Head, path: Path, abandoned: bool) -> dict[str, Any]:
    """The findings go straight to the file, as hours of them would take hundreds of megabytes."""
    task, ood_counter, answered, duration_s = live_task(head.model.task), OodCounter(), 0, 0.0

    def listing() -> Answers:
        nonlocal answered, duration_s
        for answer in journal.answers():
            answered, duration_s = answered + 1, head.end_of_step(answer.time_s)
            if isinstance(answer, NotAssessed):
                yield answer.time_s, answer.reason
            else:
                file.write(
                    ("," if ood_counter.total else "")
                    + answer.model_dump_json(exclude=task.listed_without)
                )
                ood_counter.count(UNFAMILIAR_FRAME in answer.warnings)
                yield answer.time_s, answer

    with path.open("w", encoding="utf-8") as file:
        file.write(f'{{"{task.listed_as}":[')
        stretches = task.join(head.model, head.kept_fps, listing())
        assessed = ood_counter.total > 0
        rest = task.result(
            assessed=assessed,
            reason=None if assessed else nothing_usable(stretches["not_assessed"]),
            warnings=[*ood_counter.notices(), *([_ABANDONED] if abandoned else []), *head.caveats],
            model=head.model,
            input=Input(duration_s=duration_s, frames_read=answered, partial=abandoned),
            seed=head.options.seed,
            **stretches,
        )
        file.write("]," + rest.model_dump_json(exclude={task.listed_as}).removeprefix("{"))
    return stretches
