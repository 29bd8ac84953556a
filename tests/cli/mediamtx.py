"""MediaMTX on loopback, and a camera that publishes to it."""

import json
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import av
import pytest

from tests.service.harness import OPERATION, eventually

USER, PASSWORD = "theatre", "s3cret-word"
FPS = 10


class Relay:
    def __init__(self):
        with ExitStack() as stack:
            listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in "ab"]
            self.rtsp_at, self.hls_at = (f"127.0.0.1:{one.getsockname()[1]}" for one in listeners)

    def rtsp(self, path, password=PASSWORD):
        return f"rtsp://{USER}:{password}@{self.rtsp_at}/{path}"

    def hls(self, path):
        return f"http://{USER}:{PASSWORD}@{self.hls_at}/{path}/index.m3u8"

    @contextmanager
    def camera(self, path, at_s=0):
        """Shows the phantom operation as it is at one moment."""
        frame = av.VideoFrame.from_ndarray(OPERATION.picture(at_s)).reformat(format="yuv420p")
        started, stopped = threading.Event(), threading.Event()

        def publish():
            with av.open(self.rtsp(path), "w", "rtsp", {"rtsp_transport": "tcp"}) as output:
                settings = {"preset": "ultrafast", "tune": "zerolatency", "g": str(FPS // 2)}
                stream = output.add_stream("libx264", FPS, settings)
                stream.width, stream.height = frame.width, frame.height
                started_at = time.monotonic()
                for frame.pts in count():
                    output.mux(stream.encode(frame))
                    started.set()
                    if stopped.wait(started_at + (frame.pts + 1) / FPS - time.monotonic()):
                        return

        thread = threading.Thread(target=publish)
        thread.start()
        try:
            assert started.wait(60)
            yield
        finally:
            stopped.set()
            thread.join()


@contextmanager
def running_relay(folder, **more_settings):
    # `make test` installs it under .venv where it can.
    program = shutil.which("mediamtx") or shutil.which(Path(sys.prefix, "tools/bin/mediamtx"))
    if not program:
        pytest.skip("mediamtx is not installed")
    relay = Relay()
    actions = [{"action": "publish"}, {"action": "read"}]
    settings = {
        **dict.fromkeys(("rtmp", "webrtc", "srt"), False),
        "rtspAddress": relay.rtsp_at,
        "rtspTransports": ["tcp"],
        "hlsAddress": relay.hls_at,
        "hlsVariant": "mpegts",
        "hlsSegmentDuration": "500ms",
        "authInternalUsers": [{"user": USER, "pass": PASSWORD, "permissions": actions}],
        "paths": {"all_others": {}},
        **more_settings,
    }
    (folder / "mediamtx.yml").write_text(json.dumps(settings))
    log = folder / "mediamtx.log"
    with log.open("w") as file, subprocess.Popen([program], cwd=folder, stdout=file) as process:
        try:
            eventually(lambda: "[HLS]" in log.read_text())
            yield relay
        finally:
            process.terminate()
