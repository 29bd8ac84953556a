"""Renamed settings keep their released spellings, in what is given and in what is stored."""

from dataclasses import replace

import pytest

from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_training.settings import read_overrides
from scopewise_training.train import make_plan

TUNED = 'backbone.tuned="all"'


def plan_for(task, *lines):
    return make_plan(Task(task), "phantom", "tiny", read_overrides(None, lines))


@pytest.mark.parametrize(
    ("task", "released", "current"),
    [
        ("surgery", "trunk.size=48", "backbone.size=48"),
        ("surgery", "rehearsal.steps=9", "fold_training.steps=9"),
        ("surgery", 'scope="trunk"', 'scope="backbone"'),
        ("mammography", "evidence_weight=7", "heatmap_weight=7"),
    ],
)
def test_both_spellings_make_the_same_change(task, released, current):
    plain, old, new, both = (
        plan_for(task, TUNED, *lines).settings
        for lines in ([], [released], [current], [released, current])
    )
    assert old == new == both != plain


def test_a_run_stores_and_a_command_prints_the_released_spelling():
    plan = plan_for("surgery", TUNED, 'scope="backbone"', "fold_training.steps=9")
    for settings in (plan.record().settings, plan.summary()["settings"]):
        assert (settings["trunk"]["tuned"], settings["scope"]) == ("all", "trunk")
        assert settings["rehearsal"]["steps"] == 9
        assert not {"backbone", "fold_training"} & settings.keys()


@pytest.mark.parametrize(
    ("lines", "names"),
    [
        (["trunk.size=48", "backbone.size=64"], "backbone.size and trunk.size"),
        (["heatmap_weight=1", "evidence_weight=2"], "heatmap_weight and evidence_weight"),
    ],
)
def test_two_spellings_with_different_values_are_refused(lines, names):
    with pytest.raises(InputError, match=names):
        plan_for("mammography", *lines)


@pytest.mark.parametrize("key", ["trunk", "backbone"])
def test_either_spelling_changes_what_an_earlier_run_stored(key, tiny):
    run = tiny("surgery")[0]
    stored = run.record.settings | {"trunk": run.record.settings["trunk"] | {"tuned": "all"}}
    run = replace(run, record=run.record.model_copy(update={"settings": stored}))

    plan = make_plan(Task.SURGERY, "phantom", None, {key: {"size": 48}}, earlier=run)

    assert (plan.settings.backbone.size, plan.settings.backbone.tuned) == (48, "all")
