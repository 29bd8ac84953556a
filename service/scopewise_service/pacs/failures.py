"""Makes failed exams of what can't be analysed, so that a clinician sees it. All of it blocks."""

from datetime import UTC, datetime
from pathlib import Path

from scopewise_schemas.base import Task
from scopewise_schemas.options import Options
from scopewise_service.exams.patients import stated_in
from scopewise_service.exams.records import ExamRecord, fingerprint_of, read_study
from scopewise_service.exams.store import ExamStore, stored_key
from scopewise_service.exams.uploads import UploadForm
from scopewise_service.ids import Ref, new_id
from scopewise_service.pacs.instances import Instance

NO_RULE = (
    "A DICOM file of this study was refused and not kept, as no rule of the server says how to "
    "analyse it. Upload it here, or ask whoever runs the server for a rule."
)


def add_unchecked(store: ExamStore, form: UploadForm, draft: Path, owner: str, key: str) -> Ref:
    """Store files that an upload would be refused for. The worker then fails, and says why."""
    record = _record(form.task, form.model, form.options, form.file, key)
    ref = store.reserve(owner, record.idempotency_key)
    if store.exists(ref) or (
        store.add(ref, record, draft, stated_in(record.study)).upload != record.upload
    ):
        raise FileExistsError("Another process has made the group's next exam.")
    return ref


def add_refusal(store: ExamStore, instance: Instance, path: Path, owner: str) -> Ref | None:
    """Store a failed exam, without the file, for an instance that nearly fits a rule.

    Return None if it fits none at all, or if its study has such an exam already.
    """
    if not instance.likely_task:
        return None
    key = f"stow/{instance.group}/refused"
    if store.exists(ref := store.reserve(owner, stored_key(key))):
        return None
    record = _record(instance.likely_task, "", Options(), [path], key)
    (empty := path.with_name("empty")).mkdir()
    store.fail(ref, NO_RULE)  # This comes first, or a worker would give its own reason.
    store.add(ref, record, empty, stated_in(record.study))
    return ref


def _record(task: Task, model: str, options: Options, files: list[Path], key: str) -> ExamRecord:
    return ExamRecord(
        format=1,
        task=task,
        model=model or f"{task}-starter",
        options=options,
        created_at=datetime.now(UTC),
        upload=new_id(),
        study=read_study(files),
        idempotency_key=stored_key(key),
        fingerprint=fingerprint_of(files),
    )
