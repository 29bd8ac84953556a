"""Train, export, evaluate and serve, by the commands, from files on disk."""

import json

import pytest

from scopewise_media.phantoms import SurgeryPhantom, write_video
from scopewise_schemas.base import Side
from tests.service.harness import serving
from tests.training.data.files import video
from tests.training.data.indexes import WRITERS

# Each takes the paths that the tiny preset, which other tests use, does not.
CHANGES = {
    "surgery": ['encoder="probe"', "members=2", 'network.denoiser.target="noise"'],
    "colonoscopy": ['supervision="frame"', 'generator.target="noise"'],
    "colposcopy": ['head="pooled"'],
    "mammography": ["dual=false"],
}
FINDINGS = {"surgery": "steps", "colonoscopy": "frames", "colposcopy": "hours"}
SCORES = {
    "surgery": "balanced_accuracy",
    "colonoscopy": "auc",
    "colposcopy": "hour_auc",
    "mammography": "specificity",
}


@pytest.mark.parametrize("task", WRITERS)
def test_from_an_index_file_to_an_answer(task, scopewise, videos, tmp_path):
    WRITERS[task](tmp_path / "data", patients=5)
    changes = [*CHANGES[task], "split.test_share=0.2", "augmentation.views=2"]
    command = ["train", task, "data", "--out", "run", "--preset", "tiny"]
    command += [word for change in changes for word in ("--set", change)]

    split = scopewise(*command, "--dry-run").json["split"]
    patients = [split[side]["patients"] for side in ("train", "validation", "test")]
    assert patients == ([3, 1, 1] if task == "mammography" else [2, 2, 1])
    assert not (tmp_path / "run").exists()

    assert scopewise(*command).json["config"]["task"] == task
    differences = scopewise("export", "run", "--out", "models/ours").json["difference_from_torch"]
    assert max(differences.values()) < 1e-3

    report = scopewise("evaluate", "models/ours", "data", "--record", "--out", "report").json
    assert report["scores"]["patients"] == 1
    assert json.loads((tmp_path / "report/scores.json").read_text())["scores"] == report["scores"]
    card = (tmp_path / "models/ours/README.md").read_text()
    assert f"`{SCORES[task]}` | {report['scores'][SCORES[task]]:g}" in card

    with serving(tmp_path / "exams", [tmp_path / "models"]) as api:
        if task == "mammography":
            files = [tmp_path / f"data/m0/{side}.png" for side in Side]
            options = {"sides": list(Side)}
        else:
            files, options = [videos[task]], {}
        result = api.upload(task, *files, model="ours", options=options, wait=60).json()["result"]
    assert result["model"]["name"] == "ours"
    if task == "mammography":
        assert [breast["side"] for breast in result["sides"]] == ["left", "right"]
    else:
        assert len(result[FINDINGS[task]]) >= 12
    if task == "colposcopy":
        assert result["centre_source"] == "picture"
        codes = {warning["code"] for warning in result["warnings"]}
        assert codes >= {"not_biopsy_sites", "unused_stage"}


def test_from_a_folder_of_videos_and_a_sheet_to_scores(scopewise, tmp_path):
    lines = ["Our operations", "", "Recording;Patient;Phase;Start"]
    for seed in range(3):
        operation = SurgeryPhantom(seed)
        write_video(operation, tmp_path / f"op{seed}.mp4", fps=1)
        for segment in operation.truth()["segments"]:
            minutes, seconds = divmod(round(segment["start_s"]), 60)
            lines.append(f"op{seed}.mp4;P{seed};{segment['phase']};{minutes}:{seconds:02}")
    (tmp_path / "cases.csv").write_text("\n".join(lines), encoding="utf-8-sig")
    command = ["train", "surgery", "cases.csv", "--out", "run", "--preset", "tiny"]

    config = scopewise(*command, "--set", 'split.test_patients=["P2"]').json["config"]
    assert scopewise("export", "run", "--out", "ours").code == 0
    scores = scopewise("evaluate", "ours", "cases.csv").json["scores"]

    assert set(config["phases"]) == {line.split(";")[2] for line in lines[3:]}
    assert scores["patients"] == 1
    assert scores["frames"] == pytest.approx(operation.duration_s, abs=1)


def test_a_dry_run_lists_every_problem(scopewise, tmp_path):
    rows = ["recording,patient,polyp,split", "a.mp4,P1,yes,train", "b.mp4,P1,no,test"]
    (tmp_path / "cases.csv").write_text("\n".join([*rows, "c.mp4,P2,no,train", "d.mp4,P3,maybe,"]))
    for name in "abd":
        video(tmp_path / f"{name}.mp4", seconds=2)

    outcome = scopewise("train", "colonoscopy", ".", "--out", "run", "--dry-run")

    problems = " ".join(json.loads(outcome.out)["problems"]).lower()
    assert outcome.code == 2
    assert all(cause in problems for cause in ("row 4", "row 5", "both sides"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["surgery", "nowhere"], "DATA does not exist"),
        (["surgery", "phantom", "--set", 'backbone.name="resnet9000"'], "backbone.name"),
        (["surgery", "phantom", "--set", "backbone.size=30"], "multiple of 4"),
        (["surgery", "phantom", "--set", 'scope="backbone"'], "needs backbone.tuned"),
        (["surgery", "phantom", "--from", "nowhere"], "no run"),
        (["surgery", "phantom", "--preset", "huge"], "Unknown preset"),
        (["surgery", "phantom", "--set", "windo=3"], "windo"),
        (["surgery", "phantom", "--set", "network.depth=3"], "network.depth"),
        (["surgery", "phantom", "--set", "network.memory_width=0"], "memory_width"),
        (["colposcopy", "phantom", "--set", "generator.size=50"], "generator"),
        (["colposcopy", "phantom", "--set", "learner.heads=5"], "heads"),
        (["surgery", "phantom", "--set", "encoder=probe"], "double quotes"),
        (["surgery", "phantom", "--set", "phantoms=1"], "too few"),
    ],
)
def test_a_bad_training_is_refused_before_it_starts(arguments, cause, scopewise, tmp_path):
    assert cause in scopewise("train", *arguments, "--out", "run").refusal
    assert not (tmp_path / "run").exists()
