"""Each task's part in a review is reached through the one table."""

from dataclasses import replace

import pytest

from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import Options
from scopewise_schemas.reviews import NewReview
from scopewise_service.reviews import findings_of
from scopewise_service.tasks import TASKS
from tests.service.reports import made


@pytest.mark.parametrize(
    ("make", "count", "first"),
    [
        (made.colposcopy, 1, {"hours": "7 and 9 and 12", "acetic": "0"}),
        (made.colonoscopy, 10, {"polyp": "yes", "start": "2", "end": "4"}),
        (made.surgery, 20, {"phase": " =1+1", "start": "0", "end": "5"}),
        (made.mammography, 2, {"side": "left", "malignant": "no"}),
    ],
)
def test_accepted_findings_pass_as_a_correction_and_become_labels(make, count, first):
    result = make()
    sheet = TASKS[result.task].sheet

    findings = findings_of(NewReview(verdict="accepted"), result)
    rows = [labels for _, labels in sheet.rows(findings, result, Options(), False)]

    assert findings_of(NewReview(verdict="corrected", findings=findings), result) == findings
    assert (len(rows), rows[0]) == (count, first)
    assert {column for row in rows for column in row} <= set(sheet.columns)


@pytest.mark.parametrize(
    ("make", "findings", "cause"),
    [
        (made.colonoscopy, {"episodes": [{"start_s": 0, "end_s": 101}]}, "past the end"),
        (made.mammography, {"sides": [{"side": "left", "malignant": True}]}, "left, right"),
    ],
)
def test_a_correction_is_held_against_the_result(make, findings, cause):
    result = make()
    review = NewReview(verdict="corrected", findings={"task": result.task, **findings})

    with pytest.raises(InputError, match=cause):
        findings_of(review, result)


def test_a_task_without_a_sheet_is_refused_a_dataset(api, monkeypatch):
    monkeypatch.setitem(TASKS, Task.SURGERY, replace(TASKS[Task.SURGERY], sheet=None))

    for path in ("/v1/datasets/surgery", "/v1/datasets/surgery/archive"):
        assert "can't be exported" in api.get(path).json()["detail"]
