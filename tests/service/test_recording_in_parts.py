import io

import av

from scopewise_media.phantoms import ColonoscopyPhantom
from tests.media.recordings import write_video

COLON = ColonoscopyPhantom(11)


def test_parts_are_one_exam_with_one_video_and_stay_out_of_a_dataset(api, tmp_path):
    form = {"rate": 5, "draw": lambda tick: COLON.picture(tick / 5)}
    parts = [
        write_video(tmp_path / "a.mp4", ticks=range(n, n + 5), start=-n, **form).read_bytes()
        for n in (0, 5)
    ]
    exam = api.upload("colonoscopy", *parts, wait=60).json()
    address = f"/v1/exams/{exam['id']}"

    assert exam["result"]["input"] == {
        "duration_s": 2,
        "frames_read": 10,
        "partial": False,
        "decoder": "software",
    }
    assert "stills_as_sequence" not in [warning["code"] for warning in exam["result"]["warnings"]]
    with av.open(io.BytesIO(api.get(f"{address}/report?format=mp4").content)) as video:
        assert [round(5 * frame.time) for frame in video.decode()] == list(range(10))
    assert api.post(f"{address}/reviews", json={"verdict": "accepted"}).is_success
    left_out = api.get("/v1/datasets/colonoscopy?phantoms=true").json()["left_out"]
    assert left_out["a video in several files, where a label sheet names one"] == 1
