"""The Python client, through a relay that loses what a network can lose."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice

import pytest

from benchmarks.drill.cluster import Cluster
from scopewise.client import Client, Options, RefusedError
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.streams import StreamQuery
from tests.service.harness import ENDLESS, eventually, frame, serving

FILES = [b"no picture" if second == 12 else frame(second) for second in range(25)]
QUERY = StreamQuery(task=Task.SURGERY, model="surgery-phantom", fps=1)

pytestmark = pytest.mark.usefixtures("scopewise")


@contextmanager
def relay(api, *doomed):
    """Cuts the connection in place of passing on each of these answers, once."""
    left = list(doomed)

    def pump(source, sink, answers):
        with suppress(OSError):
            while chunk := source.recv(2**16):
                if answers and left and left[0] in chunk:
                    left.pop(0)
                    break
                sink.sendall(chunk)
        with suppress(OSError), source:
            sink.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while near := listener.accept()[0]:
                far = socket.create_connection((api.base_url.host, api.base_url.port))
                for ends in ((near, far, False), (far, near, True)):
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    assert not left


def converse(url, *, ahead):
    def send_all():
        for file in FILES:
            live.send(file)
        live.end()

    def next_reply(file):
        if not ahead:
            live.send(file) if file else live.end()
        return live.receive(60).model_dump(exclude={"latency_ms"})

    with Client(url) as client, client.stream(QUERY) as live, ThreadPoolExecutor() as pool:
        live.receive()
        if ahead:
            pool.submit(send_all)
        return [next_reply(file) for file in (*FILES, None)]


@pytest.mark.parametrize("ahead", [False, True])
def test_no_reply_is_missed_or_repeated_whichever_is_lost(api, ahead):
    lost = [b'"seq":0,', b'"saved"', b'"ready"', b'"seq":13,', b'"seq":24,', b'"summary"']
    with relay(api, *lost) as url:
        assert converse(url, ahead=ahead) == converse(api.url, ahead=False)


def test_an_upload_whose_answer_is_lost_makes_one_exam(api, videos):
    with relay(api, b"HTTP/1.1 202", b"HTTP/1.1 204") as url, Client([url, url]) as client:
        before = len(api.get("/v1/exams?limit=1000").json()["exams"])
        exam = client.submit(Task.SURGERY, [videos["surgery"]], "surgery-phantom")

        assert len(api.get("/v1/exams?limit=1000").json()["exams"]) == before + 1
        assert client.wait(exam).result.steps
        client.delete(exam)


def test_a_displaced_client_does_not_fight_back(api):
    with Client(api.url) as client, client.stream(QUERY) as live:
        live.receive()
        with api.stream(stream_id=live.stream_id), pytest.raises(InputError, match="Another"):
            live.receive(60)


def test_the_client_gives_up_when_its_patience_ends(tmp_path):
    with ExitStack() as stack:
        with serving(tmp_path) as api:
            live = stack.enter_context(
                stack.enter_context(Client(api.url, patience_s=0.5)).stream(QUERY)
            )
            live.receive()
        with pytest.raises(InputError, match="Can't reach"):
            live.receive(60)


def test_commands_send_the_key(scopewise, tmp_path, videos, monkeypatch):
    with serving(tmp_path / "data", api_keys=["key"]) as api:
        arguments = [videos["surgery"], "--server", api.url, "--model", "surgery-phantom"]
        assert "API key" in scopewise("stream", *arguments).refusal
        assert "API key" in scopewise("analyze", "surgery", *arguments).refusal

        monkeypatch.setenv("SCOPEWISE_API_KEY", "key")
        assert scopewise("analyze", "surgery", *arguments).json["assessed"]


def test_the_stream_command_outlasts_a_sigkill_of_its_server(scopewise, api, videos, tmp_path):
    def run(url):
        lines = scopewise(
            "stream", videos["surgery"], "--server", url, "--model", "surgery-phantom"
        ).lines
        return [line | {"latency_ms": 0} for line in lines[1:]]

    def kill_in_mid_stream():
        eventually(lambda: list(cluster.data.glob("streams/*/chapters/*")))
        server.restart()

    with Cluster(tmp_path / "cluster") as cluster, ThreadPoolExecutor() as pool:
        server = cluster.server().ready()
        pool.submit(kill_in_mid_stream)
        assert run(server.url) == run(api.url)
        assert '"action": "resume"' in cluster.logs()


def test_an_exam_from_upload_to_erasure(api, tmp_path):
    (tmp_path / "a.jpg").write_bytes(FILES[0])
    with Client(api.url) as client:
        assert "surgery-phantom" in [model.name for model in client.models()]

        result = client.analyze("surgery", "a.jpg", "surgery-phantom")
        first = next(client.exams())
        second = client.wait(client.rerun(first, options=Options(seed=3)).id)

        assert (result.steps[0].phase, second.result.seed) == ("Preparation", 3)
        assert [exam.id for exam in islice(client.exams(page_size=1), 2)] == [second.id, first.id]
        assert client.picture(result.images[0].url).startswith(b"\x89PNG")
        assert b"Patient/7" in client.report(first, "fhir", patient="7")
        client.delete(first.id)
        with pytest.raises(RefusedError) as refused:
            client.exam(first)
        assert refused.value.status == 404


def test_waiting_can_be_given_up(api, videos):
    with Client(api.url) as client:
        exam = client.submit(Task.SURGERY, videos["surgery"], "surgery-phantom", Options(**ENDLESS))
        with pytest.raises(TimeoutError):
            client.wait(exam, timeout_s=0)
        client.delete(exam)


def test_a_stream_can_be_asked_frame_by_frame(api):
    with Client(api.url) as client, client.stream(QUERY) as live:
        replies = [live.ask(file) for file in FILES[11:14]]

        assert [reply.type for reply in replies] == ["phase", "error", "phase"]
        assert (live.ready.sampling_fps, live.finish().frames) == (1, 3)


def test_an_address_is_shown_without_its_password():
    with Client("http://user:secret@127.0.0.1:8000") as client:
        assert client.address_of("/v1/models") == "http://127.0.0.1:8000/v1/models"
