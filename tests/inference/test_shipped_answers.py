"""Runs every shipped bundle: phantom models against the truth, and starters against a record.

No real picture may be committed, so a starter's skill can't be measured here. What is checked is
that its weights, preprocessing and calibration still give the answers that were recorded when it
was scored. After shipping a new starter, run this module to record its answers.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import scopewise
from scopewise_media.phantoms import (
    ColonoscopyPhantom,
    ColposcopyPhantom,
    MammographyPhantom,
    SurgeryPhantom,
    write_video,
)
from scopewise_schemas.base import Side

RECORDED = Path(__file__).with_name("starter_answers.json")
SEEDS = range(700_001, 700_005)
"""No shipped bundle was trained or scored on these phantoms."""


def test_the_surgery_phantom_model_names_the_phases():
    operation = SurgeryPhantom(SEEDS[0])
    seconds = range(int(operation.duration_s))

    result = scopewise.load("surgery-phantom").analyze([operation.picture(s) for s in seconds])

    right = [step.phase == operation.phase(step.time_s) for step in result.steps]
    assert len(right) == len(seconds)
    assert np.mean(right) >= 0.9


def test_the_colonoscopy_phantom_model_finds_the_polyps(tmp_path):
    colon = ColonoscopyPhantom(SEEDS[0])
    write_video(colon, tmp_path / "colon.mp4", fps=5)

    frames = scopewise.load("colonoscopy-phantom").analyze(tmp_path / "colon.mp4").frames

    truth = [colon.has_polyp(frame.time_s) for frame in frames]
    assert roc_auc_score(truth, [frame.score for frame in frames]) >= 0.9


def test_the_colposcopy_phantom_model_finds_the_hours():
    model, truth, scores = scopewise.load("colposcopy-phantom"), [], []
    for exam in map(ColposcopyPhantom, SEEDS):
        times_s = exam.truth()["stage_times_s"]
        result = model.analyze([exam.picture(t) for t in times_s.values()], stages=list(times_s))
        truth += [hour.hour in exam.biopsy_hours for hour in result.hours]
        scores += [hour.probability for hour in result.hours]

    assert roc_auc_score(truth, scores) >= 0.9


def test_the_mammography_phantom_model_finds_the_masses():
    model, truth, scores = scopewise.load("mammography-phantom"), [], []
    for patient in map(MammographyPhantom, SEEDS):
        result = model.analyze([patient.picture_of(side) for side in Side], sides=list(Side))
        truth += [patient.has_lesion(one.side) for one in result.sides]
        scores += [one.probability for one in result.sides]

    assert roc_auc_score(truth, scores) >= 0.9


def surgery_answers(model):
    result = model.analyze([SurgeryPhantom(7).picture(time_s) for time_s in (0, 10, 20)])
    return [p for step in result.steps for p in step.probabilities.values()]


def colonoscopy_answers(model):
    colon = ColonoscopyPhantom(7)
    times_s = np.linspace(0, colon.duration_s, 6, endpoint=False)
    return [frame.score for frame in model.analyze([colon.picture(t) for t in times_s]).frames]


def colposcopy_answers(model):
    exam = ColposcopyPhantom(7)
    result = model.analyze(exam.picture(exam.truth()["stage_times_s"]["acetic"]))
    return [*result.centre, *(hour.probability for hour in result.hours)]


def mammography_answers(model):
    result = model.analyze(MammographyPhantom(7).picture_of(Side.RIGHT), sides=[Side.RIGHT])
    [side] = result.sides
    return [side.probability, *side.lesions[0].box, side.lesions[0].score]


STARTERS = {
    "surgery-starter": surgery_answers,
    "colonoscopy-starter": colonoscopy_answers,
    "colposcopy-starter": colposcopy_answers,
    "mammography-starter": mammography_answers,
}


def test_every_starter_is_run():
    assert {one.name for one in scopewise.list_models() if "starter" in one.name} == set(STARTERS)


# int8 turns another CPU's last digit into a whole step, so only fp32 can be held closely.
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.003), ("auto", 0.1)])
@pytest.mark.parametrize("name", STARTERS)
def test_a_starter_gives_its_recorded_answers(name, precision, tolerance, monkeypatch):
    monkeypatch.setenv("SCOPEWISE_PRECISION", precision)

    answers = STARTERS[name](scopewise.load(name, "cpu"))

    assert answers == pytest.approx(json.loads(RECORDED.read_text())[name], abs=tolerance)


if __name__ == "__main__":
    pytest.MonkeyPatch().setenv("SCOPEWISE_PRECISION", "fp32")
    record = {name: answers(scopewise.load(name, "cpu")) for name, answers in STARTERS.items()}
    RECORDED.write_text(json.dumps(record, indent=1) + "\n")
