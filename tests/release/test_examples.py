"""The Python examples of each release's docs, and of the current ones, run without an error.

The examples of one page run in order, and share their variables. They start with `picture` (an RGB
array) and `time_s`, beside a server with the shipped bundles and `our-surgery`, in a folder with:

    cervix.mp4, operation.mp4, colon.mp4    short phantom recordings
    frames/*.png                            frames of the operation
    models/our-surgery                      a bundle
    clinic/                                 a surgery dataset
"""

import json
import shutil
import socket
from pathlib import Path

import pytest

from scopewise import SHIPPED_BUNDLES
from tests.release.examples import CAMERA_FILE, examples_in, localise, pages_with_examples
from tests.release.support import cut, label, pinned
from tests.service.harness import OPERATION, SURGERY_BUNDLE, frame, serving

PAGES = [*pinned("examples/*.md"), *pages_with_examples(Path(__file__).parents[2])]


@pytest.fixture(scope="module")
def files(videos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    shutil.copy(videos["colposcopy"], folder / "cervix.mp4")
    cut(videos["surgery"], folder / "operation.mp4", 14)
    cut(videos["colonoscopy"], folder / "colon.mp4", 3)
    cut(videos["colonoscopy"], folder / CAMERA_FILE, 1)

    (folder / "frames").mkdir()
    for second in range(3):
        (folder / "frames" / f"{second:06d}.png").write_bytes(frame(second, "PNG"))

    manifest = shutil.copytree(SURGERY_BUNDLE, folder / "models/our-surgery") / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"name": "our-surgery"}))

    (folder / "clinic").mkdir()
    shutil.copy(videos["surgery"], folder / "clinic/op1.mp4")
    rows = [f"op1.mp4,P01,{s['phase']},{s['start_s']:g}" for s in OPERATION.truth()["segments"]]
    (folder / "clinic/labels.csv").write_text("\n".join(["recording,patient,phase,start", *rows]))
    return folder


@pytest.fixture(scope="module")
def server(files, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("data"), [SHIPPED_BUNDLES, files / "models"]) as api:
        yield api


@pytest.fixture
def _only_our_server(server, monkeypatch):
    """An example that kept another address must fail, and not reach whatever listens there."""
    connect, ours = socket.socket.connect, (server.base_url.host, server.base_url.port)

    def checked(self, address):
        assert address[:2] == ours, f"The example would connect to {address}."
        return connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", checked)
    monkeypatch.setenv("no_proxy", "*")


@pytest.mark.usefixtures("_only_our_server")
@pytest.mark.parametrize("page", PAGES, ids=label)
def test_the_examples_of_a_page_run(page, files, server, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    variables = {"__name__": "__main__", "picture": OPERATION.picture(1), "time_s": 1.0}
    examples = examples_in(page)

    for number, code in enumerate(examples, 1):
        exec(
            compile(localise(code, server.url), f"{page.name}, example {number}", "exec"), variables
        )

    assert len(examples) == page.read_text().count("```python") > 0


@pytest.mark.parametrize(
    ("code", "local"),
    [
        ("Client()", "Client('http://127.0.0.1:1234')"),
        ("client.Client(patience_s=1)", "client.Client('http://127.0.0.1:1234', patience_s=1)"),
        ("connect('ws://127.0.0.1:8000/v1')", "connect('ws://127.0.0.1:1234/v1')"),
        ("Source('/dev/video0')", "Source('camera.mp4', 'mp4')"),
    ],
)
def test_an_example_is_pointed_at_our_server_and_file(code, local):
    assert localise(code, "http://127.0.0.1:1234") == local


@pytest.mark.parametrize("code", ["Source('rtsp://camera.invalid/1')", "open('/dev/video1')"])
def test_an_example_with_another_address_is_not_run(code):
    with pytest.raises(ValueError, match="may use only"):
        localise(code, "http://127.0.0.1:1234")
