import pytest

from scopewise_media import tasks
from scopewise_media.recording import open_recording
from scopewise_media.tasks import TASKS, surgery
from scopewise_media.tasks.base import MediaTask
from scopewise_schemas.base import Side, Task
from scopewise_schemas.tasks import task_table


def test_a_task_without_its_entry_fails_at_import(monkeypatch):
    monkeypatch.delattr(surgery, "TASK")
    with pytest.raises(ImportError, match=r"scopewise_media\.tasks\.surgery\.TASK"):
        task_table(tasks.__name__, MediaTask)


@pytest.mark.parametrize("task", [Task.COLONOSCOPY, Task.MAMMOGRAPHY])
def test_a_tasks_demo_file_is_cropped_and_can_be_assessed(tmp_path, task):
    entry = TASKS[task]
    (path := tmp_path / "demo").write_bytes(entry.phantom(entry.demo_seed).encode()[Side.RIGHT])
    recording = open_recording([path])
    assert recording.is_stills == entry.phantom.media_type.startswith("image/")
    frames = zip(entry.frames(recording, 0.2), recording.pictures(0.2), strict=True)
    for frame, (_, picture) in frames:
        assert frame.fault is None
        assert frame.picture.size < 0.95 * picture.size


def test_a_task_with_its_own_crop_does_not_use_the_scopes():
    recording = open_recording([surgery.SurgeryPhantom(0).picture(1)])
    [scopes], [own] = (
        TASKS[task].frames(recording, 1) for task in (Task.SURGERY, Task.MAMMOGRAPHY)
    )
    assert (scopes.fault, own.fault) == (None, "not_a_mammogram")
