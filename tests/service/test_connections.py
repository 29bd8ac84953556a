"""Clients that keep a server waiting are closed, and can't lock others out."""

import resource
import socket
import ssl
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from functools import partialmethod

import httpx
import pytest

from scopewise_service import connections
from tests.service.harness import Api, eventually, frame, serving

SEARCH = (
    b"POST /v1/exams/search HTTP/1.1\r\nHost: localhost\r\n"
    b"Content-Type: application/json\r\nContent-Length: 10\r\n\r\n"
)
LARGE = b"GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n"


def connect(api, sending=b""):
    connection = socket.create_connection((api.base_url.host, api.base_url.port), 30)
    connection.sendall(sending)
    return connection


def all_of(connection):
    """Read until the server closes."""
    received = b""
    with suppress(ConnectionError):
        while part := connection.recv(2**16):
            received += part
    return received


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("data"), idle_s=1) as api:
        yield api


def test_silence_half_a_header_and_a_stalled_body_are_closed(impatient):
    refused = SEARCH.replace(b"/v1/exams/search", b"/nowhere")
    with ExitStack() as stack:
        sent = (b"", SEARCH[:30], SEARCH + b"{", refused + b"{")
        opened = [stack.enter_context(connect(impatient, one)) for one in sent]

        assert [all_of(one)[9:12] for one in opened] == [b"", b"", b"408", b"404"]


def test_a_header_that_trickles_in_is_closed_but_a_body_that_does_is_read(impatient):
    with connect(impatient, SEARCH[:30]) as header, connect(impatient, SEARCH) as body:
        for byte in b"{        }":
            time.sleep(0.25)
            body.sendall(bytes([byte]))
            with suppress(ConnectionError):
                header.sendall(b"x")

        assert body.recv(12) == b"HTTP/1.1 200"
        assert all_of(header) == b""


def test_a_client_that_stops_reading_its_replies_is_closed(impatient):
    with connect(impatient, 1000 * LARGE) as connection:
        eventually(lambda: impatient.metric("connections_dropped_total", waiting_for="reading"))

        assert all_of(connection).count(b"HTTP/1.1 200") < 1000


def test_under_tls_a_stalled_handshake_and_an_unread_reply_are_closed(tmp_path, monkeypatch):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", cert, "-keyout", key], check=True)
    trusting = ssl.create_default_context(cafile=cert)
    monkeypatch.setattr(
        httpx.Client, "__init__", partialmethod(httpx.Client.__init__, verify=trusting)
    )
    with (
        serving(tmp_path / "data", idle_s=1, tls_cert=cert, tls_key=key) as api,
        connect(api) as silent,
        connect(api, SEARCH) as plain,
        trusting.wrap_socket(connect(api), server_hostname="127.0.0.1") as unread,
    ):
        unread.sendall(1000 * LARGE)

        assert (all_of(silent), b"HTTP" in all_of(plain)) == (b"", False)
        eventually(lambda: api.metric("connections_dropped_total", waiting_for="reading"))
        eventually(lambda: api.metric("connections") == 1)


def test_at_the_cap_health_is_answered_others_are_told_and_a_stalled_request_makes_way(
    own_api, monkeypatch
):
    api = own_api
    monkeypatch.setattr(connections, "most_requests", lambda: 4)
    monkeypatch.setattr(connections, "_STALLED_GRACE_S", 600)
    with ExitStack() as stack:
        stalled = stack.enter_context(connect(api, SEARCH[:-2] + b"Expect: 100-continue\r\n\r\n"))
        assert stalled.recv(100).startswith(b"HTTP/1.1 100")
        *streams, refused = [stack.enter_context(api.stream(fps=1)) for _ in range(4)]
        assert (refused.first["code"], refused.close_code()) == ("busy", 1013)

        busy = api.get("/v1/models")
        assert (busy.status_code, busy.headers["retry-after"]) == (503, "1")
        assert api.get("/readyz").status_code == 200
        monkeypatch.setattr(connections, "_STALLED_GRACE_S", 0)
        assert api.get("/v1/models").status_code == 200
        assert all_of(stalled) == b""
        assert {live.ask(frame(0))["type"] for live in streams} == {"phase"}


@pytest.mark.skipif(sys.platform != "linux", reason="It sets another process's limit.")
def test_more_idle_connections_than_descriptors_lock_nobody_out(cluster):
    cluster.set(header_timeout_s=600)
    server = cluster.server().ready()
    resource.prlimit(server.running.pid, resource.RLIMIT_NOFILE, (128, 128))
    with Api(server.url, cluster.data) as api, api.stream(fps=1) as live, ExitStack() as stack:
        for number in range(300):
            stack.enter_context(connect(api, SEARCH[: number % 2 * 30]))

        assert api.upload("surgery", frame(0), wait=60).json()["status"] == "done"
        assert live.ask(frame(0))["type"] == "phase"
        assert api.metric("connections") < 128 / 2
    assert "Too many open files" not in cluster.logs()
