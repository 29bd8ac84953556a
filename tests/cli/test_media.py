from pathlib import Path

import numpy as np
import pytest

from scopewise_media.phantoms import MammographyPhantom, phantom
from scopewise_media.recording import open_recording
from scopewise_media.stills import encode_png, read_still
from scopewise_media.tasks.mammography import crop_mammogram
from scopewise_schemas.base import Side, Task


def test_sample_writes_a_video_and_prints_its_truth(scopewise):
    truth = scopewise("sample", "colonoscopy", "polyps.mp4", "--seed", 3).json

    drawn = phantom(Task.COLONOSCOPY, 3)
    assert truth == drawn.truth()
    written = open_recording([Path("polyps.mp4")])
    assert written.expected_duration_s == pytest.approx(drawn.duration_s, abs=0.2)


@pytest.mark.parametrize(("arguments", "fps"), [((), 1), (("--fps", 0.5), 0.5)])
def test_frames_are_what_a_model_gets(scopewise, videos, arguments, fps):
    printed = scopewise("frames", videos["colonoscopy"], "--out", "new/frames", *arguments).json

    recording = open_recording([videos["colonoscopy"]])
    expected = [frame.picture for frame in recording.frames(fps)]
    paths = sorted(Path("new/frames").iterdir())
    assert printed == recording.input.model_dump()
    assert [path.name for path in paths] == [f"{n:06d}.png" for n in range(len(expected))]
    assert all(map(np.array_equal, map(read_still, paths), expected))


def test_frames_says_which_are_not_assessed_and_which_are_stale(scopewise):
    Path("black.png").write_bytes(encode_png(np.zeros((200, 200, 3), np.uint8)))
    Path("000001.png").touch()

    outcome = scopewise("frames", "black.png", "--out", ".")

    assert outcome.json["frames_read"] == 1
    assert "Not assessed (black): 000000.png" in outcome.err
    assert "000001.png on are left from an earlier run" in outcome.err


def test_sample_writes_both_mammograms_and_frames_crops_one(scopewise):
    printed = scopewise("sample", "mammography", "pair.png", "--seed", 3).json
    scopewise("frames", "pair-right.png", "--out", "frames", "--task", "mammography")

    patient, files = MammographyPhantom(3), {"left": "pair.png", "right": "pair-right.png"}
    assert printed == patient.truth() | {"files": files}
    for side in Side:
        assert np.array_equal(read_still(Path(files[side])), patient.picture_of(side))
    framed = crop_mammogram(patient.picture_of(Side.RIGHT), 0)
    assert np.array_equal(read_still(Path("frames/000000.png")), framed.picture)
