"""`scopewise stream` on cameras and feeds."""

import os
import signal
import sys
import threading
from contextlib import ExitStack, closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import av
import pytest

from scopewise.client.feed import Backlog, Clock, Feed
from scopewise.client.source import Source
from tests.cli.mediamtx import PASSWORD, running_relay
from tests.service.harness import eventually, frame

MODEL = ("--model", "surgery-phantom")


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    with running_relay(tmp_path_factory.mktemp("mediamtx")) as relay:
        yield relay


@pytest.fixture
def website(tmp_path):
    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def write_playlist(video, path):
    with av.open(video) as source, av.open(path, "w", "hls", {"hls_playlist_type": "vod"}) as out:
        stream = out.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.dts is not None:
                packet.stream = stream
                out.mux(packet)


@pytest.mark.parametrize("protocol", ["rtsp", "hls"])
def test_a_feed_from_a_real_server_gets_its_phases(scopewise, api, relay, protocol):
    with relay.camera(protocol):
        address = getattr(relay, protocol)(protocol)
        outcome = scopewise("stream", address, "--server", api.url, "--duration", 1, *MODEL)

    _, reply, summary = outcome.lines
    assert (reply["time_s"], reply["phase"]) == (0, "Preparation")
    assert summary["segments"] == [{"phase": "Preparation", "start_s": 0, "end_s": 1}]
    assert PASSWORD not in outcome.out + outcome.err


def test_a_feed_outlasts_a_restart_of_its_camera(relay):
    notes, times_s = [], []
    with ExitStack() as camera:
        camera.enter_context(relay.camera("restarting"))
        source = Source(relay.rtsp("restarting"))
        with closing(Feed(source, reconnect_s=60, tell=notes.append)) as feed:
            frames = feed.frames(fps=5)
            times_s.append(next(frames)[0])
            camera.close()
            eventually(lambda: notes)
            with relay.camera("restarting"):
                eventually(lambda: "The source is back." in notes)
                times_s += [next(frames)[0] for _ in range(8)]

    assert times_s == sorted(set(times_s))
    assert PASSWORD not in str(notes)


def test_a_feed_ends_when_its_camera_stays_away(relay):
    notes = []
    with relay.camera("leaving"):
        feed = Feed(Source(relay.rtsp("leaving")), reconnect_s=0, tell=notes.append)
        frames = feed.frames(fps=1)
        next(frames)
    with closing(feed):
        assert all(time_s >= 1 for time_s, _ in frames)
    assert "Waiting up to 0 s" in notes[0]


@pytest.mark.parametrize(
    ("path", "password", "cause"),
    [("any", f"not-{PASSWORD}", "password"), ("absent", PASSWORD, "404")],
)
def test_a_refusal_names_the_cause_and_not_the_password(
    scopewise, api, relay, path, password, cause
):
    streams = set(api.data.glob("streams/*"))

    refusal = scopewise("stream", relay.rtsp(path, password), "--server", api.url).refusal

    assert cause in refusal
    assert PASSWORD not in refusal
    assert set(api.data.glob("streams/*")) <= streams


def test_a_closed_playlist_is_sent_whole_like_a_file(scopewise, api, videos, website, tmp_path):
    write_playlist(videos["surgery"], tmp_path / "whole.m3u8")
    uploaded = api.upload("surgery", videos["surgery"], wait=60).json()["result"]

    *_, summary = scopewise("stream", f"{website}/whole.m3u8", "--server", api.url, *MODEL).lines

    assert summary["frames"] == len(uploaded["steps"])
    assert summary["segments"] == uploaded["segments"]


def test_a_playlist_cannot_name_a_local_file(scopewise, api, videos, website, tmp_path):
    playlist = tmp_path / "local.m3u8"
    write_playlist(videos["surgery"], playlist)
    playlist.write_text(playlist.read_text().replace("local", f"file:{tmp_path}/local"))

    assert "opened" in scopewise("stream", f"{website}/local.m3u8", "--server", api.url).refusal


def test_ctrl_c_ends_a_devices_stream_with_its_summary(scopewise, api, tmp_path):
    """FFmpeg's `lavfi` is the one input device that needs no hardware."""
    (tmp_path / "view.jpg").write_bytes(frame(0))
    answered, handler = api.metric("live_frames_total"), signal.getsignal(signal.SIGINT)

    def interrupt():
        eventually(lambda: api.metric("live_frames_total") >= answered + 2)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    device = ("movie=view.jpg,loop=-1:1,setpts=N/25/TB,realtime", "--format", "lavfi")
    *_, reply, summary = scopewise("stream", *device, "--server", api.url, "--fps", 5, *MODEL).lines

    assert (reply["phase"], summary["frames"]) == ("Preparation", reply["seq"] + 1)
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("ftp://127.0.0.1/video",), "rtsp"),
        (("camera", "--format", "oracle"), "oracle"),
        (("clip.mp4", "--ffmpeg", "framerate=25"), "not for a file"),
        (("clip.mp4", "--format", "lavfi", "--ffmpeg", "framerate"), "NAME=VALUE"),
        pytest.param(
            (os.devnull,),
            "can't be opened",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="Video4Linux"),
        ),
    ],
)
def test_a_bad_source_is_named(scopewise, api, arguments, cause):
    assert cause in scopewise("stream", *arguments, "--server", api.url).refusal


def test_the_clock_follows_timestamps_and_bridges_their_breaks():
    clock = Clock()
    stamps_and_moments = [(500, 0), (500.5, 0), (3, 2), (3.25, 2), (None, 3), (9000, 3.5)]

    assert [clock.time_of(*pair) for pair in stamps_and_moments] == [0, 0.5, 2.5, 2.75, 3.75, 4.25]


@pytest.mark.parametrize(("max_bytes", "kept_s"), [(99, [0, 1, 2, 2.5]), (1, [2, 2.5])])
def test_a_backlog_keeps_the_newest_frame_and_the_first_of_each_second(max_bytes, kept_s):
    backlog = Backlog(patience_s=0, max_bytes=max_bytes)
    for half in range(6):
        backlog.put(half / 2, b"x")
    backlog.close()

    assert [time_s for time_s, _ in iter(backlog.get, None)] == kept_s
    assert backlog.dropped == 6 - len(kept_s)
