"""The `mp4` report is decoded again, and judged by its pixels."""

import io
import socket
from typing import NamedTuple

import av
import cv2
import numpy as np
import psutil
import pytest

from scopewise.client import Client
from scopewise_media.annotated_video import STATE_COLOURS
from scopewise_media.phantoms import ColonoscopyPhantom
from scopewise_media.stills import encode_jpeg
from scopewise_schemas.results import ColonoscopyResult
from scopewise_service.reports.video import write_video_report
from tests.cli.conftest import scopewise
from tests.media.recordings import write_video
from tests.service.harness import eventually
from tests.service.reports import made

__all__ = ["scopewise"]

COLON = ColonoscopyPhantom(11)
START_S = COLON.episodes[0].start_s - 2
"""The clip starts here. Its polyp shows from 2 s to 4 s, and then it is black."""
WALL = np.full((240, 320, 3), (170, 90, 90), np.uint8)
ANALYZE = ("analyze", "colonoscopy", "--model", "colonoscopy-phantom", "--report", "mp4")


class Shown(NamedTuple):
    time_s: float
    pixels: np.ndarray

    @property
    def outline(self):
        """List the x and y of the green pixels."""
        red, green, _ = self.pixels.astype(int).transpose(2, 0, 1)
        return np.argwhere(green - red > 50)[:, ::-1]

    def state(self, picture_height):
        colour = np.median(self.pixels[picture_height + 2], axis=0)
        near = (name for name, (own, _) in STATE_COLOURS.items() if abs(colour - own).max() < 25)
        return next(near)


def decoded(file):
    with av.open(file) as container:
        return [Shown(one.time, one.to_ndarray(format="rgb24")) for one in container.decode()]


def square(left, track=1, start=0):
    corners = [(left, 0.2), (left + 0.2, 0.2), (left + 0.2, 0.6), (left, 0.6)]
    outline = corners[start:] + corners[:start]
    return {"score": 0.9, "box": (left, 0.2, left + 0.2, 0.6), "outline": outline, "track": track}


def annotated(video, duration_s, frames, not_assessed=()):
    """Annotate a video with made-up answers, each a time and its lesions."""
    fields = made.colonoscopy().model_dump() | {
        "input": {"duration_s": duration_s, "frames_read": len(frames), "partial": False},
        "frames": [
            {"time_s": time_s, "score": 0.9 if lesions else 0.1, "lesions": lesions}
            for time_s, *lesions in frames
        ],
        "not_assessed": not_assessed,
    }
    write_video_report(ColonoscopyResult(**fields), [video], video.with_name("report.mp4"))
    return decoded(video.with_name("report.mp4"))


def walls(folder, ticks, rate=10, picture=WALL, **options):
    return write_video(folder / "in.mp4", ticks=ticks, rate=rate, draw=lambda _: picture, **options)


def test_an_outline_moves_with_its_track_and_never_into_time_that_was_not_assessed(tmp_path):
    answers = [(0, square(0.1)), (0.2, square(0.5, start=2)), (0.4, square(0.1, track=2)), (0.8,)]
    black = {"start_s": 0.6, "end_s": 0.8, "reason": "black"}

    shown = annotated(walls(tmp_path, range(10)), 1, answers, [black])

    assert [one.state(240) for one in shown] == ["alarm"] * 6 + ["not_assessed"] * 2 + ["calm"] * 2
    for one, left in zip(shown, (0.1, 0.3, 0.5, 0.5, 0.1, 0.1), strict=False):
        box = *one.outline.min(0), *one.outline.max(0)
        assert box == pytest.approx((320 * left, 48, 320 * left + 64, 144), abs=3)
    assert not any(one.outline.size for one in shown[6:])


def test_no_answer_stands_through_a_gap_in_the_recording(tmp_path):
    video = walls(tmp_path, [*range(4), *range(50, 54)], options={"bf": "0"})

    shown = annotated(video, 5.4, [(time_s, square(0.1)) for time_s in (0, 0.2, 5, 5.2)])

    within = [one for one in shown if 0.4 <= one.time_s < 5]
    assert within[0].time_s == pytest.approx(0.5)
    assert {(one.state(240), one.outline.size) for one in within} == {("not_assessed", 0)}
    assert [one.time_s for one in shown[-4:]] == pytest.approx([5, 5.1, 5.2, 5.3])


@pytest.mark.parametrize(("rate", "count"), [(25, 25), (60, 30)])
def test_the_rate_is_the_videos_own_up_to_30(tmp_path, rate, count):
    shown = annotated(walls(tmp_path, range(rate), rate), 1, [(0,)])

    assert [one.time_s for one in shown] == pytest.approx(np.arange(count) / count, abs=1e-4)
    with av.open(tmp_path / "report.mp4") as container:
        assert container.streams.video[0].average_rate == count


@pytest.mark.parametrize("size", [(1920, 1080), (1081, 1921), (65, 33)])
def test_any_size_becomes_even_and_at_most_1280_with_room_for_the_notice(tmp_path, size):
    video = walls(tmp_path, range(2), picture=cv2.resize(WALL, size), pix_fmt="yuv444p")

    first, _ = annotated(video, 0.2, [(0,)])

    height, width = first.pixels.shape[:2]
    rows, columns = np.nonzero(abs(first.pixels - WALL[0, 0].astype(int)).max(2) < 12)
    assert (width % 2, height % 2) == (0, 0)
    assert max(width, height) == (1280 if max(size) > 1280 else 320)
    assert (np.ptp(columns) + 1) / (np.ptp(rows) + 1) == pytest.approx(size[0] / size[1], rel=0.08)
    assert (first.pixels[-20:].min(2) > 120).sum() > 100


def test_the_video_is_upright_and_takes_no_sound_or_metadata_along(tmp_path):
    def set_up(stream):
        stream.set_display_rotation(90)
        stream.metadata["handler_name"] = stream.container.metadata["title"] = "Jane Doe"

    video = walls(
        tmp_path, range(2), picture=cv2.resize(WALL, (480, 320)), set_up=set_up, sound_s=1
    )

    first, _ = annotated(video, 0.2, [(0,)])

    content = (tmp_path / "report.mp4").read_bytes()
    assert (first.pixels.shape[1], first.state(480)) == (320, "calm")
    assert b"Jane" in video.read_bytes()
    assert b"Jane" not in content
    assert content.index(b"moov") < content.index(b"mdat")
    with av.open(io.BytesIO(content)) as container:
        (stream,) = container.streams
        assert (stream.codec_context.name, stream.pix_fmt) == ("h264", "yuv420p")
        assert next(container.decode()).rotation == 0


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    def draw(tick):
        return COLON.picture(START_S + tick / 10) * (tick < 40)

    return write_video(
        tmp_path_factory.mktemp("clip") / "a.mp4", ticks=range(46), rate=10, draw=draw
    )


@pytest.fixture(scope="module")
def exam(api, clip):
    return api.upload("colonoscopy", clip, wait=60).json()


def address(exam_id):
    return f"/v1/exams/{exam_id}/report?format=mp4"


def assert_outlines_the_polyp(shown):
    height = len(COLON.picture(0))
    assert [one.time_s for one in shown] == pytest.approx(np.arange(46) / 10)
    assert {(one.state(height), one.outline.size) for one in shown[:15]} == {("calm", 0)}
    assert {(one.state(height), one.outline.size) for one in shown[40:]} == {("not_assessed", 0)}
    for one in shown[24:36]:
        polyp = np.argwhere(COLON.lesion_mask(START_S + one.time_s))[:, ::-1]
        assert one.state(height) == "alarm"
        assert one.outline.min(0) == pytest.approx(polyp.min(0), abs=10)
        assert one.outline.max(0) == pytest.approx(polyp.max(0), abs=10)


def test_the_served_video_outlines_the_phantoms_polyp_and_leaves_no_file(api, exam, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    response = api.get(address(exam["id"]))

    assert response.headers["content-type"] == "video/mp4"
    assert response.headers["content-disposition"].endswith(f'{exam["id"]}.mp4"')
    assert_outlines_the_polyp(decoded(io.BytesIO(response.content)))
    assert not list(api.data.rglob("*.mp4"))
    with Client(api.url) as client:
        assert client.report(exam["id"], "mp4") == response.content


@pytest.mark.parametrize("served", [False, True])
def test_the_command_writes_it(scopewise, api, clip, tmp_path, served):
    server = ("--server", api.url) if served else ()

    assert scopewise(*ANALYZE, clip, "--out", "out", "--report", "csv", *server).json["episodes"]

    assert_outlines_the_polyp(decoded(tmp_path / "out" / "report.mp4"))
    written = {path.name for path in (tmp_path / "out").iterdir() if path.suffix != ".png"}
    assert written == {"report.mp4", "report.csv"}


def test_the_command_refuses_before_it_analyses(scopewise, clip, tmp_path):
    (tmp_path / "still.jpg").write_bytes(encode_jpeg(WALL))
    (tmp_path / "report.mp4").write_bytes(clip.read_bytes())

    surgery = scopewise("analyze", "surgery", clip, "--report", "mp4", "--out", "out")

    assert "only for colonoscopy" in surgery.refusal
    assert "stills" in scopewise(*ANALYZE, "still.jpg", "--out", "out").refusal
    assert "replace the recording" in scopewise(*ANALYZE, "report.mp4", "--out", ".").refusal


def test_refusals_name_their_cause(api, clip):
    still = encode_jpeg(COLON.picture(0))
    with api.stream(task="colonoscopy", model="colonoscopy-phantom") as live:
        live.ask(still)
        live.end()
    expired = api.upload("colonoscopy", clip, options={"fps": 0.5}, wait=60).json()
    (api.folder_of(expired) / "uploads").rename(api.folder_of(expired) / "gone")
    refusals = {
        (422, "only for colonoscopy"): api.upload("surgery", still, wait=60).json()["id"],
        (422, "stills"): api.upload("colonoscopy", still, wait=60).json()["id"],
        (409, "live stream"): live.first["stream_id"],
        (409, "retention"): expired["id"],
    }

    for (status, words), exam_id in refusals.items():
        response = api.get(address(exam_id))
        assert response.status_code == status
        assert words in response.json()["detail"]


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    """Its two frames are an hour apart, so it is analysed at once and takes long to annotate."""
    folder, picture = tmp_path_factory.mktemp("long"), cv2.resize(COLON.picture(0), (1280, 720))
    return walls(folder, [0, 3600], rate=1, picture=picture, options={"bf": "0"})


@pytest.mark.parametrize("ending", ["the client leaves", "the exam is erased"])
def test_encoding_holds_up_no_other_report_and_stops_without_a_trace(api, long_video, ending):
    def encoder():
        for child in psutil.Process().children():
            if any(file.path.endswith("report.mp4") for file in child.open_files()):
                return child
        return None

    exam_id = api.upload("colonoscopy", long_video, wait=60).json()["id"]
    host, port = api.base_url.host, api.base_url.port
    with socket.create_connection((host, port), timeout=60) as client:
        client.sendall(f"GET {address(exam_id)} HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n".encode())
        process = eventually(encoder, 30)

        assert api.get(f"/v1/exams/{exam_id}/report?format=csv").is_success
        assert encoder() == process
        assert process.nice() > psutil.Process().nice() or process.nice() == 19
        if ending == "the exam is erased":
            api.delete(f"/v1/exams/{exam_id}")
            assert client.recv(12) == b"HTTP/1.1 404"

    eventually(lambda: not process.is_running(), 10)
    eventually(lambda: not [path for path in api.stored_files() if "scratch" in path.parts], 10)
