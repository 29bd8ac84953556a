"""The client sends a large recording so that it resumes."""

import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from scopewise.client import Client, InputError, RefusedError, rest, uploads
from scopewise_service import resumable
from scopewise_service.routes import uploads as routes
from tests.service.harness import PHANTOM_BUNDLES, serving
from tests.service.test_patients import OF_DICOM

CHUNK = 100_000
ORDER = ("colonoscopy", "exam.dcm", "colonoscopy-phantom")


@pytest.fixture(autouse=True)
def large_file(scopewise, tmp_path, monkeypatch):
    monkeypatch.setattr(rest, "RESUMABLE_FROM_BYTES", CHUNK)
    monkeypatch.setattr(uploads, "CHUNK_BYTES", CHUNK)
    monkeypatch.setattr(resumable, "_DICOM_HEADER_BYTES", CHUNK)
    (tmp_path / "exam.dcm").write_bytes(OF_DICOM)
    assert len(OF_DICOM) > 3 * CHUNK


@contextmanager
def frail_network(api, most_bytes):
    """Cut each connection once it has carried this many bytes to the server, and count them all."""
    carried = []

    def pump(source, sink, left, counts):
        with suppress(OSError):
            while left and (chunk := source.recv(min(left, 2**16))):
                counts.append(len(chunk))
                sink.sendall(chunk)
                left -= len(chunk)
        with suppress(OSError):
            source.shutdown(socket.SHUT_RDWR)
        if counts is carried:
            # The server gets to read what is on its way, as when a cable is pulled.
            threading.Event().wait(0.3)
        with suppress(OSError), source:
            sink.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while near := listener.accept()[0]:
                far = socket.create_connection((api.base_url.host, api.base_url.port))
                for ends in ((near, far, most_bytes, carried), (far, near, 2**40, [])):
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", carried


def stored(api, exam):
    return [path.read_bytes() for path in api.folder_of({"id": exam.id}).glob("uploads/*/*")]


def test_a_network_that_never_carries_a_whole_chunk_still_carries_the_file(api):
    with frail_network(api, CHUNK - 10_000) as (url, carried), Client(url) as client:
        exam = client.submit(*ORDER, operator="Op")

    assert (stored(api, exam), exam.patient_id, exam.operator) == ([OF_DICOM], "D-1", "Op")
    assert sum(carried) < 2 * len(OF_DICOM)


def test_a_wrong_patient_is_told_after_one_chunk_which_is_not_sent_again(api):
    with frail_network(api, 2**40) as (url, carried), Client(url) as client:
        with pytest.raises(RefusedError, match="patient_id"):
            client.submit(*ORDER, patient_id="D-2")
        assert sum(carried) < 2 * CHUNK

        assert stored(api, client.submit(*ORDER)) == [OF_DICOM]
        assert sum(carried) < len(OF_DICOM) + CHUNK / 2


def test_a_client_that_closes_leaves_no_upload(api):
    with Client(api.url) as client, pytest.raises(InputError, match="model"):
        client.submit("colonoscopy", "exam.dcm", "none")

    assert not list(api.data.glob("resumable/*/*"))


def test_an_upload_that_has_expired_is_begun_again(api):
    erased = []

    def erase_once(_):
        if not erased:
            (folder,) = api.data.glob("resumable/*/*")
            erased.append(api.delete(f"/v1/uploads/{folder.name}", headers=uploads._TUS))

    with Client(api.url) as client:
        assert stored(api, client.submit(*ORDER, progress=erase_once)) == [OF_DICOM]
    assert erased[0].status_code == 204


def test_a_server_without_tus_gets_one_request(tmp_path, monkeypatch):
    monkeypatch.setattr(routes.router, "routes", [])
    with serving(tmp_path / "data", PHANTOM_BUNDLES) as api, Client(api.url) as client:
        assert api.options("/v1/uploads").status_code == 404
        assert stored(api, client.submit(*ORDER)) == [OF_DICOM]
