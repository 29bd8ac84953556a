from pathlib import Path

import pytest

from tests.service.harness import SURGERY_BUNDLE, frame


def test_in_process_and_on_a_server_give_the_same_result_and_pictures(scopewise, api, videos):
    command = ("analyze", "colposcopy", videos["colposcopy"], "--model", "colposcopy-phantom")
    command += ("--options", '{"seed": 4, "mirrored": true}', "--report", "csv", "--out")

    here = scopewise(*command, "here").json
    there = scopewise(*command, "there", "--server", api.url).json

    def pictures(result, folder):
        paths = [Path(image["url"]) for image in result.pop("images")]
        assert {*paths, Path(folder, "report.csv")} == set(Path(folder).iterdir())
        return [path.read_bytes() for path in paths]

    assert pictures(here, "here") == pictures(there, "there") != []
    assert here == there
    assert Path("here/report.csv").read_text() == Path("there/report.csv").read_text()
    assert (here["seed"], here["mirrored"], len(here["hours"])) == (4, True, 12)


def test_without_out_no_picture_is_listed_that_cannot_be_had(scopewise, api, videos):
    command = ("analyze", "colonoscopy", videos["colonoscopy"], "--model", "colonoscopy-phantom")

    here = scopewise(*command)
    there = scopewise(*command, "--server", api.url)

    assert here.json["images"] == []
    assert "--out" in here.err
    assert api.get(there.json["images"][0]["url"]).content.startswith(b"\x89PNG")
    assert not any(Path().iterdir())


def test_only_a_terminal_gets_a_summary(scopewise, monkeypatch):
    Path("a.jpg").write_bytes(frame(0))
    command = ("analyze", "surgery", "a.jpg", "--model", "surgery-phantom")

    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    piped = scopewise(*command)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    shown = scopewise(*command)

    assert shown.json == piped.json
    for words in ("The model sees 1 phase", "Preparation", "Warning:", "machine-made"):
        assert words in shown.err
        assert words not in piped.err


def test_a_model_may_be_a_folder(scopewise, videos):
    result = scopewise("analyze", "surgery", videos["surgery"], "--model", SURGERY_BUNDLE).json

    assert result["model"]["name"] == "surgery-phantom"
    assert len(result["steps"]) == result["input"]["frames_read"] > 0


@pytest.mark.parametrize(
    ("model", "cause"),
    [("oracle", "oracle"), (SURGERY_BUNDLE, "for surgery"), ("no/such/folder", "bundle")],
)
def test_a_wrong_model_is_named(scopewise, videos, model, cause):
    outcome = scopewise("analyze", "colposcopy", videos["colposcopy"], "--model", model)
    assert cause in outcome.refusal


def test_a_servers_refusal_is_passed_on(scopewise, api, videos):
    command = ("analyze", "surgery", videos["surgery"], "--server")

    assert "oracle" in scopewise(*command, api.url, "--model", "oracle").refusal
    assert "no such route" in scopewise(*command, f"{api.url}/elsewhere").refusal
