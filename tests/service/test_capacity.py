"""Past its capacity a server refuses new work, and keeps what it has accepted."""

import errno
import os
import socket
import threading
from contextlib import suppress

import pytest

from scopewise_service import priority
from scopewise_service.storage import files
from tests.service.harness import BRISK, ENDLESS, eventually, frame, serving


def test_a_full_queue_refuses_with_retry_after_but_still_knows_a_repeat(tmp_path, videos):
    def send(key):
        headers = {"Idempotency-Key": key}
        return api.upload("surgery", videos["surgery"], options=ENDLESS, headers=headers)

    with serving(tmp_path, max_queued_exams=2) as api:
        _, queued, refused = send("a"), send("b"), send("c")

        assert (refused.status_code, refused.headers["retry-after"]) == (429, "5")
        assert send("b").json()["id"] == queued.json()["id"]
        with api.stream() as live:
            assert live.ask(frame(0))["type"] == "phase"
        api.delete(queued.headers["location"])
        assert send("c").status_code == 202


def test_only_a_connected_stream_takes_a_place(tmp_path):
    def opens(**query):
        with api.stream(**query) as live:
            return live.first["type"] == "ready"

    with serving(tmp_path, max_streams=2) as api, api.stream(fps=1) as kept:
        with api.stream() as left, api.stream() as refused:
            assert "limit of 2" in refused.first["detail"]
            assert refused.close_code() == 1013
            assert opens(stream_id=left.first["stream_id"])
        assert eventually(opens)
        assert eventually(lambda: opens(stream_id=left.first["stream_id"]))
        assert kept.ask(frame(0))["type"] == "phase"


def test_a_silent_stream_and_a_stalled_upload_lose_their_places(tmp_path):
    with serving(tmp_path, idle_s=0.5) as api:
        with api.stream() as live:
            assert "Nothing came" in live.receive()["detail"]
            assert live.close_code() == 1013
        with socket.create_connection((api.base_url.host, api.base_url.port), 30) as connection:
            connection.sendall(
                b"POST /v1/exams HTTP/1.1\r\nHost: localhost\r\nContent-Length: 900\r\n"
                b"Content-Type: multipart/form-data; boundary=b\r\n\r\n--b\r\n"
            )
            assert connection.recv(12) == b"HTTP/1.1 408"


def test_a_client_that_never_reads_is_held_up_and_then_dropped(tmp_path):
    empty_frames = b"\x82\x80\0\0\0\0" * 200_000
    with serving(tmp_path, idle_s=1) as api, socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        connection.connect((api.base_url.host, api.base_url.port))
        connection.sendall(
            b"GET /v1/streams?task=surgery&model=surgery-phantom HTTP/1.1\r\nHost: localhost\r\n"
            b"Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
            b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
        )
        eventually(lambda: api.metric("streams"))
        connection.setblocking(False)
        unsent = memoryview(empty_frames)

        def dropped():
            nonlocal unsent
            with suppress(BlockingIOError, ConnectionError):
                unsent = unsent[connection.send(unsent) :]
            return not api.metric("streams")

        eventually(dropped, 120)
        assert api.metric("live_frames_total") < 200_000


def test_a_full_disk_is_a_clear_error_and_loses_nothing(own_api, videos, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    api = own_api
    old = api.upload("surgery", frame(0), wait=60)
    accepted = api.upload("surgery", videos["surgery"], options=BRISK).json()
    with api.stream(fps=1) as live, monkeypatch.context() as patch:
        live.ask(frame(0))
        patch.setattr(files.FolderFiles, "_drafted", full)

        refused = api.upload("surgery", frame(0))
        assert (refused.status_code, "disk is full" in refused.json()["detail"]) == (507, True)
        assert "disk is full" in live.ask(frame(1))["detail"]
        assert live.close_code() == 1013
        assert api.delete(old.headers["location"]).status_code == 204
        eventually(lambda: api.metric("storage_errors_total"))

    api.reaches(accepted["id"], "done")
    with api.stream(stream_id=live.first["stream_id"]) as live:
        assert live.first["next_seq"] == 1


@pytest.mark.parametrize(("longest_pause_s", "starved"), [(60, True), (0.01, False)])
def test_an_exam_waits_for_a_live_frame_but_not_for_ever(monkeypatch, longest_pause_s, starved):
    monkeypatch.setattr(priority, "_LONGEST_PAUSE_S", longest_pause_s)
    order = priority.LivePriority()
    exam = threading.Thread(target=order.yield_to_streams)
    with order.live():
        exam.start()
        exam.join(0.2 if starved else 30)
        assert exam.is_alive() == starved
    exam.join(30)
    assert not exam.is_alive()
