import gzip
import json
import math
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from scopewise_training.data.readers.phase_files import PROTOCOLS

NAMES = PROTOCOLS["cholec80"].phases
TRUTH = np.repeat([0, 1, 2, 3], 20)
LATE = np.repeat([0, 1, 2, 3], [32, 10, 20, 18])
"""Wrong in 12 + 2 + 2 seconds, of which all but 2 are forgiven."""


def write(name, phases, repeat=1, step=1, first=0, spell=NAMES.__getitem__):
    rows = (f"{first + n * step}\t{spell(p)}\n" for n, p in enumerate(np.repeat(phases, repeat)))
    content = f"Frame\tPhase\n{''.join(rows)}".encode()
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)


@pytest.mark.parametrize(
    ("truth", "predicted"),
    [
        ({}, {}),
        ({}, {"first": 1, "spell": str}),
        ({}, {"repeat": 25}),
        ({"step": 25}, {"step": 25, "spell": lambda phase: NAMES[phase].upper()}),
        ({"repeat": 25}, {}),
        ({"repeat": 25}, {"step": 25, "spell": str}),
        ({"repeat": 25}, {"repeat": 25}),
    ],
)
def test_any_rate_and_spelling_gives_the_same_scores(scopewise, truth, predicted):
    write("truth/video01-phase.txt.gz", TRUTH, **truth)
    write("predicted/Video01.txt", LATE, **predicted)
    scores = scopewise("score", "truth", "predicted").json
    assert (scores["dataset"], scores["frames"]) == ("cholec80", 80)
    assert scores["strict"]["accuracy"]["mean"] == 80
    assert scores["corrected_relaxed"]["accuracy"]["mean"] == 97.5
    assert scores["scores"]["video_accuracy"] == {"value": 80, "interval": None}


def test_a_stated_rate_is_used(scopewise):
    write("truth/a.txt", TRUTH, repeat=5)
    write("predicted/a.txt", LATE, repeat=5)
    assert "as 1 a second" in scopewise("score", "truth", "predicted").json["notes"][0]
    assert scopewise("score", "truth", "predicted", "--fps", 5).json["frames"] == 80


@pytest.mark.parametrize(("seconds", "frames"), [(79, 79), (81, 80), (78, None), (82, None)])
def test_ends_one_step_apart_are_trimmed(scopewise, seconds, frames):
    write("truth/a.txt", TRUTH, repeat=25)
    write("predicted/a.txt", np.append(TRUTH, [3, 3])[:seconds], step=25)
    outcome = scopewise("score", "truth", "predicted")
    if frames:
        assert (outcome.json["frames"], outcome.json["strict"]["accuracy"]["mean"]) == (frames, 100)
    else:
        assert (
            f"lasts 80 s at 25 frames a second, and the prediction a.txt {seconds} s" in outcome.err
        )


def write_table(name, header, *columns):
    rows = (",".join(map(str, row)) for row in zip(*columns, strict=True))
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("\n".join([header, *rows]))


def named(phases):
    return [NAMES[phase] for phase in phases]


@pytest.mark.parametrize(
    "header",
    [
        "frame,label,pred",
        "Frame,Phase,Predicted phase",
        "frame_idx,y_true,y_pred",
        "frame,ground truth,prediction",
        "frame,gt,phase",
        ",target,output",
        "time_s,label,pred_label",
    ],
)
def test_of_true_and_predicted_columns_each_side_takes_its_own(scopewise, header):
    write("truth/a.txt", TRUTH, repeat=25)
    write_table("both/a.csv", header, range(80), named(TRUTH), named(LATE))
    for truth in ("truth", "both"):
        assert scopewise("score", truth, "both").json["strict"]["accuracy"]["mean"] == 80


@pytest.mark.parametrize("header", ["label,resnet", "label,phase", "gt,resnet", "pred,prediction"])
def test_a_column_that_may_be_the_truth_is_not_scored(scopewise, header):
    write("truth/a.txt", TRUTH)
    write_table("predicted/a.csv", f"frame,{header}", range(80), named(TRUTH), named(LATE))
    assert re.search("Head .* one pred", scopewise("score", "truth", "predicted").refusal)


def test_a_perfect_prediction_may_have_other_columns(scopewise):
    write("truth/a.txt", TRUTH)
    write_table("predicted/a.csv", "frame,label,confidence", range(80), named(TRUTH), [0.9] * 80)
    assert scopewise("score", "truth", "predicted").json["strict"]["accuracy"]["mean"] == 100


def test_a_csv_report_is_scored_as_it_is_written(scopewise):
    truth = scopewise("sample", "surgery", "a.mp4").json["segments"]
    analysed = ("analyze", "surgery", "a.mp4", "--model", "surgery-phantom", "--out", "out")
    steps = scopewise(*analysed, "--report", "csv").json["steps"]
    seconds = math.ceil(truth[-1]["end_s"])
    write("truth/report.txt", [1] * seconds, repeat=25)
    right = sum(step["phase"] == NAMES[1] for step in steps)
    assert 0 < right < seconds
    accuracy = scopewise("score", "truth", "out").json["strict"]["accuracy"]["mean"]
    assert accuracy == pytest.approx(100 * right / seconds, abs=0.01)


def test_the_seconds_that_a_report_lacks_were_not_assessed(scopewise):
    write("truth/a.txt", TRUTH, repeat=25)
    seconds = [*range(1, 30), *range(39, 70)]
    stretches = {1: "dark 0-1", 29: "no_frames 30-39", 69: "dark 70-72.5 | no_frames 72.5-80"}
    lines = [
        "time_s,phase,probability,prediction_set,status,reviewer_label,stretches",
        *(
            f"{s + 0.033},{NAMES[TRUTH[s]]},0.9,{NAMES[0]},,{NAMES[0]},{stretches.get(s, '')}"
            for s in seconds
        ),
        f"30.0,{NAMES[1]},,,,,",
    ]
    Path("predicted").mkdir()
    Path("predicted/a.csv").write_text("\n".join(lines))
    scores = scopewise("score", "truth", "predicted").json
    assert (scores["frames"], scores["strict"]["accuracy"]["mean"]) == (80, 75)
    assert scores["scores"]["not_assessed_share"]["value"] == 25


def test_a_truth_at_30_a_second_asks_for_its_rate(scopewise):
    write("truth/a.txt", TRUTH, repeat=30)
    write("predicted/a.txt", LATE)
    assert "give --fps" in scopewise("score", "truth", "predicted").refusal
    scores = scopewise("score", "truth", "predicted", "--fps", 30).json
    assert scores["strict"]["accuracy"]["mean"] == 80


def test_logits_are_scored_and_ranked_without_torch(tmp_path):
    logits = 2 * np.eye(7)[LATE] + np.eye(7)[TRUTH]
    np.savez(tmp_path / "a.npz", truth=TRUTH, logits=logits)
    program = (
        "import sys; from scopewise.cli import main; main(sys.argv[1:]);"
        "assert not {'torch', 'sklearn', 'matplotlib'} & sys.modules.keys()"
    )
    command = [sys.executable, "-c", program, "score", tmp_path, tmp_path, "--dataset", "Cholec80"]
    scores = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert scores["strict"]["accuracy"]["mean"] == 80
    assert scores["legacy_relaxed"]["accuracy"]["mean"] == 97.5
    assert scores["scores"]["top_5_accuracy"]["value"] == 100


def test_a_clinics_own_phases_are_scored_in_any_case(scopewise):
    write("truth/a.csv", [0, 0, 1, 1], spell=["Port in", "Stapling"].__getitem__)
    write("predicted/a.csv", [0, 1, 1, 2], spell=["PORT IN", "stapling", "Staplng"].__getitem__)
    scores = scopewise("score", "truth", "predicted").json
    assert scores["strict"]["accuracy"]["mean"] == 50
    assert "legacy_relaxed" not in scores
    assert "Predicted, but in no truth file: Staplng." in scores["notes"]
    write("predicted/a.csv", [0, 1, 1, 1], spell=str)
    assert "Give --dataset" in scopewise("score", "truth", "predicted").refusal


def test_every_fault_is_named_at_once(scopewise):
    for name in "abcdef":
        write(f"truth/{name}.txt", TRUTH)
    write("predicted/b.txt", TRUTH + 4, spell=str)
    np.savez("predicted/c.npz", logits=np.array([print], object))
    Path("predicted/d.txt").write_text("0\t0\n1\t0\n79\t3\n")
    Path("predicted/e.npz").write_text("no archive")
    np.savez("predicted/f.npz", logits=np.full((80, 7), np.nan))
    write("predicted/g.txt", TRUTH)
    refusal = scopewise("score", "truth", "predicted").refusal
    for fault in (
        "7 faults",
        "no prediction for a.txt",
        "label '7' in the prediction b.txt",
        "no archive of plain numbers in the prediction c.npz",
        "prediction d.txt for 77 of the labelled seconds",
        "no archive of plain numbers in the prediction e.npz",
        "f.npz, `logits` is empty or holds more than finite numbers",
        "no truth for g.txt",
    ):
        assert fault in refusal
    assert "no truth folder" in scopewise("score", "nowhere", "predicted").refusal
    assert "one of cholec80" in scopewise("score", "truth", "truth", "--dataset", "x").refusal


def test_the_page_stands_alone_and_names_nobody(scopewise):
    spell = ["<script>$x^", "Stapling"].__getitem__
    write("truth/jane-doe.txt", [0, 0, 1, 1], spell=spell)
    write("predicted/jane-doe.txt", [0, 1, 1, 1], spell=spell)
    assert scopewise("score", "truth", "predicted", "--out", "out").code == 0
    page, scores = (Path("out", name).read_text("utf-8") for name in ("report.html", "scores.json"))
    assert json.loads(scores)["scores"]["video_accuracy"] == 0.75
    assert "jane" not in page + scores
    assert "<script>" not in page
    assert all(text in page for text in ("&lt;script&gt;", "Patient 1", "<b>0.750</b>"))
    assert page.count("src=") == page.count('src="data:image/svg+xml') == 2
