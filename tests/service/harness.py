"""Runs a real server on loopback, and makes real recordings for it."""

import io
import json
import os
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import httpx
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from benchmarks.drill.cluster import eventually
from scopewise import SHIPPED_BUNDLES
from scopewise_media.phantoms import phantom, write_video
from scopewise_schemas.base import Task
from scopewise_service.app import create_app
from scopewise_service.server import Server, listen
from scopewise_service.settings import Settings

TASKS = ("colonoscopy", "colposcopy", "surgery")
PHANTOM_BUNDLES = [SHIPPED_BUNDLES / f"{task}-phantom" for task in TASKS]
SURGERY_BUNDLE = SHIPPED_BUNDLES / "surgery-phantom"
SEED = 900_001
OPERATION = phantom(Task.SURGERY, SEED)
SLOW = {"steps": 100, "samples": 1000}
"""These options keep a surgery exam running while a test looks at it."""
BRISK = {"steps": 5, "samples": 400}
"""These make it last a second or two."""
ENDLESS = {"steps": 1000, "samples": 1000}
"""These make it last longer than any test waits."""


def frame(time_s, kind="JPEG"):
    file = io.BytesIO()
    Image.fromarray(OPERATION.picture(time_s)).save(file, kind)
    return file.getvalue()


def finding(reply):
    assert reply["type"] == "phase"
    return {key: value for key, value in reply.items() if key not in ("type", "seq", "latency_ms")}


class Api(httpx.Client):
    def __init__(self, url, data, key=None):
        self.credentials = {"Authorization": f"Bearer {key}"} if key else {}
        super().__init__(base_url=url, timeout=120, trust_env=False, headers=self.credentials)
        self.url, self.data = url, data

    def upload(self, task, *files, wait=0, options=None, headers=None, **fields):
        """Each file is a path or bytes."""
        form = {"task": task, "model": f"{task}-phantom", **fields}
        if options is not None:
            form["options"] = options if isinstance(options, str) else json.dumps(options)
        contents = [file if isinstance(file, bytes) else file.read_bytes() for file in files]
        parts = [(name, (None, value)) for name, value in form.items() if value is not None]
        parts += [("file", ("Jane Doe.mp4", content)) for content in contents]
        return self.post("/v1/exams", params={"wait": wait}, files=parts, headers=headers)

    def reaches(self, exam_id, status):
        def look():
            exam = self.get(f"/v1/exams/{exam_id}").json()
            return exam if exam["status"] == status else None

        return eventually(look)

    def folder_of(self, exam):
        return self.data / "exams" / "local" / exam["id"]

    def stored_files(self):
        """List all files but the locks, the audit log and the keys that the server has made."""
        found = (Path(folder, name) for folder, _, names in os.walk(self.data) for name in names)
        return {
            path
            for path in found
            if path.suffix not in (".lock", ".jsonl", ".key") and path.name != "key"
        }

    def search(self, **filters):
        return self.post("/v1/exams/search", json=filters).raise_for_status().json()

    def found(self, **filters):
        """List the ids of the exams that match."""
        return [exam["id"] for exam in self.search(**filters)["exams"]]

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        wanted = f"scopewise_{name}"
        return sum(
            s.value for s in samples if s.name == wanted and labels.items() <= s.labels.items()
        )

    @contextmanager
    def stream(self, **query):
        query = {"task": "surgery", "model": "surgery-phantom", **query}
        given = {name: value for name, value in query.items() if value is not None}
        url = f"{self.url.replace('http', 'ws')}/v1/streams?{urlencode(given)}"
        with connect(
            url, proxy=None, max_queue=None, additional_headers=self.credentials
        ) as socket:
            yield Conversation(socket)


class Conversation:
    def __init__(self, socket):
        self.socket = socket
        self.first = self.receive()

    def receive(self):
        return json.loads(self.socket.recv(timeout=60))

    def send(self, file, time_s=None):
        if time_s is not None:
            self.socket.send(json.dumps({"type": "frame", "time_s": time_s}))
        self.socket.send(file)

    def ask(self, file, time_s=None):
        self.send(file, time_s)
        return self.receive()

    def end(self):
        return self.ask('{"type": "end"}')

    def close_code(self):
        """Return the code, and fail if anything but the close is left to read."""
        with pytest.raises(ConnectionClosed) as closed:
            self.receive()
        return closed.value.rcvd.code


@contextmanager
def serving(data, bundles=(SURGERY_BUNDLE,), **settings):
    app = create_app(Settings(data=data, device="cpu", **settings), bundles)
    with listen("127.0.0.1", settings.get("port", 0)) as listener:
        server = Server(app, listener)
        thread = threading.Thread(target=server.run_until_stopped)
        thread.start()
        try:
            with Api(server.url, data, next(iter(settings.get("api_keys", ())), None)) as api:
                eventually(lambda: api.get("/readyz").is_success)
                yield api
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("data"), PHANTOM_BUNDLES) as api:
        yield api


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """Draw them once, though each folder of tests has its own copy of this fixture."""
    paths = {task: tmp_path_factory.getbasetemp() / f"harness-{task}.mp4" for task in TASKS}
    for task, path in paths.items():
        if not path.exists():
            write_video(phantom(Task(task), SEED), path, fps=2)
    return paths
