import csv
import json
import shutil
from pathlib import Path

import pytest

from scopewise import LocalModel
from tests.service.harness import frame

EACH = ("analyze", "surgery", "in", "--each", "--model", "surgery-phantom", "--out", "out")


@pytest.fixture
def recordings(scopewise, videos):
    Path("in/monday").mkdir(parents=True)
    Path("in/stills").mkdir()
    Path("in/=Jane Doe.mp4").write_bytes(b"not a video")
    Path("in/.DS_Store").write_bytes(b"?")
    Path("in/a.jpg").write_bytes(frame(0))
    shutil.copy(videos["surgery"], "in/monday/b.mp4")
    for time_s in (0, 20):
        Path(f"in/stills/{time_s}.jpg").write_bytes(frame(time_s))


def summary():
    with Path("out/summary.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["recording"]: row for row in csv.DictReader(file)}


def counts(outcome):
    return [outcome.json[key] for key in ("analysed", "skipped", "failed")]


def stored(name):
    return json.loads(Path("out", name, "result.json").read_text())


def test_each_recording_gets_its_result_and_a_bad_one_stops_nothing(scopewise, recordings):
    outcome = scopewise(*EACH, "--report", "csv")

    assert counts(outcome) == [3, 0, 1]
    assert {name: row["status"] for name, row in summary().items()} == {
        "'=Jane Doe.mp4": "failed",
        "a.jpg": "done",
        "monday/b.mp4": "done",
        "stills": "done",
    }
    assert summary()["'=Jane Doe.mp4"]["error"] in outcome.err
    assert "Jane" not in outcome.err + outcome.out
    assert "1 phase" in summary()["a.jpg"]["conclusion"]
    assert stored("stills")["input"]["frames_read"] == 2
    assert Path("out/a.jpg/report.csv").exists()
    alone = ("analyze", "surgery", "in/monday/b.mp4", "--model", "surgery-phantom")
    assert stored("monday/b.mp4") == scopewise(*alone, "--out", "out/monday/b.mp4").json


def test_a_restart_skips_what_is_done_unless_the_file_or_the_request_changed(scopewise, recordings):
    shutil.rmtree("in/monday")
    scopewise(*EACH)
    before = summary()

    assert counts(scopewise(*EACH)) == [0, 2, 1]
    assert summary() == before
    Path("in/a.jpg").write_bytes(b"now damaged")
    Path("out/stills/result.json").write_text("{")
    assert counts(scopewise(*EACH)) == [1, 0, 2]
    assert not Path("out/a.jpg/result.json").exists()
    assert counts(scopewise(*EACH, "--options", '{"seed": 1}')) == [1, 0, 2]
    assert stored("stills")["seed"] == 1


@pytest.mark.parametrize("fault", [KeyboardInterrupt, ZeroDivisionError])
def test_what_was_done_outlasts_an_interruption_or_a_crash(scopewise, recordings, fault):
    shutil.rmtree("in/monday")
    analyze = LocalModel.analyze

    def failing(self, files, **options):
        if len(files) == 2:
            raise fault("Jane")
        return analyze(self, files, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LocalModel, "analyze", failing)
        outcome = scopewise(*EACH)

    assert (outcome.code == 0) == (fault is ZeroDivisionError)
    assert "Jane" not in outcome.err
    assert summary()["a.jpg"]["status"] == "done"
    assert counts(scopewise(*EACH)) == [1, 1, 1]


def test_a_server_gives_the_same_results(scopewise, recordings, api):
    shutil.rmtree("in/monday")
    scopewise(*EACH)
    here = stored("stills")
    shutil.rmtree("out")

    assert counts(scopewise(*EACH, "--server", api.url)) == [2, 0, 1]
    assert stored("stills") == here


def test_results_inside_the_folder_are_not_taken_for_recordings(scopewise, recordings):
    shutil.rmtree("in/monday")
    scopewise(*EACH[:-1], "in/results")

    assert counts(scopewise(*EACH[:-1], "in/results")) == [0, 2, 1]


def test_misuse_is_named(scopewise, recordings):
    Path("empty").mkdir()

    assert "--out" in scopewise(*EACH[:-2]).refusal
    assert "lie in the --out" in scopewise(*EACH[:-1], "in").refusal
    assert "--each" in scopewise("analyze", "surgery", "in").refusal
    assert "no files" in scopewise("analyze", "surgery", "empty", *EACH[3:]).refusal
