"""The speed benchmark's floor and peers do the work that they claim, and its table is right."""

import json
import signal
import sys

import numpy as np
import pytest

from benchmarks import looping
from benchmarks.speed.__main__ import main
from benchmarks.speed.decoding import least_decoded, sampled_pictures
from benchmarks.speed.figures import Report
from benchmarks.speed.pipelines import NO_MEMORY, EagerDetector, PolypGraphs
from benchmarks.speed.setup import Setup
from benchmarks.speed.streams import against_best
from benchmarks.speed.targets import LIVE_FLOOR, against_best_peer
from scopewise_media.stills import encode_jpeg
from scopewise_schemas.base import Task


def test_the_least_decoding_keeps_the_colours():
    file = encode_jpeg(np.full((1080, 1920, 3), (200, 90, 30), np.uint8))
    picture = least_decoded(file, 224)
    assert picture.shape == (224, 224, 3)
    assert picture.mean((0, 1)) == pytest.approx((200, 90, 30), abs=2)


@pytest.mark.parametrize("fps", [1, 5])
def test_the_floors_parts_take_each_slot_once(tmp_path, fps):
    levels = (np.full((96, 128, 3), 2 * number, np.uint8) for number in range(100))
    looping.encode(path := tmp_path / "ramp.mp4", levels, preset="veryfast", g="30", crf="10")
    parts = [sampled_pictures(path, *span, fps, 32) for span in ((0, 1.5), (1.5, 4))]
    times_s = [picture.mean() / 2 / looping.RATE for part in parts for picture in part]
    assert [int((time_s + 0.03) * fps) for time_s in times_s] == list(range(4 * fps))


def test_the_eager_detector_is_the_shipped_one(tmp_path):
    graphs = PolypGraphs(Setup(tmp_path).bundle(Task.COLONOSCOPY), "cpu", 10, 1)
    eager, picture = EagerDetector("cpu", 1), np.zeros((224, 224, 3), np.uint8)
    [(ours, _)], [(theirs, _)] = (one.run([picture], [NO_MEMORY]) for one in (graphs, eager))
    assert eager.size == graphs.size
    assert (theirs.mask.shape, theirs.presence.shape) == (ours.mask.shape, ours.presence.shape)


def test_the_table_judges_the_lead_over_the_best_peer(capsys):
    leads = {"litserve": [1.0, 1.05, 1.3], "ray": [0.9, 1.4, 1.5]}
    with Report() as report:
        report.judge(against_best_peer("graphs"), "surgery", *against_best(leads))
        report.judge(LIVE_FLOOR, "surgery", [1.05])
    *_, peers, floor = capsys.readouterr().out.splitlines()
    assert peers.endswith("| 1.05 [1, 1.3] | at least 1.1 | no | litserve; not timed: bentoml |")
    assert floor.endswith("| 1.05 | at most 1.08 | yes |  |")


def test_a_peer_that_fails_costs_no_other_figure(tmp_path, capsys, request):
    handler = signal.getsignal(signal.SIGTERM)
    request.addfinalizer(lambda: signal.signal(signal.SIGTERM, handler))
    # This Python claims to have every peer, and can start none.
    (python := tmp_path / "python").write_text(
        f"#!{sys.executable}\nimport sys\nexit('-m' in sys.argv)"
    )
    python.chmod(0o755)
    options = (
        "--task colonoscopy --rounds 1 --frames 1 --skip most-held --skip ten-times-the-streams"
    )
    assert main(["peers", "streams", *options.split(), "--peers-python", str(python)]) == 1
    lines = capsys.readouterr().out.splitlines()
    figures = {one["figure"]: one for one in (json.loads(x) for x in lines if x.startswith("{"))}
    assert lines[-1] == "These failed: litserve; bentoml; ray."
    assert lines[-2].startswith(f"| {LIVE_FLOOR.name} | colonoscopy |")
    assert figures["16 streams"]["wall_ms_a_frame"].keys() == {"decode", "model"}
    assert figures["the floor"]["cpu_ms_a_frame"].keys() == {"decode", "model"}
