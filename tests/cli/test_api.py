import io
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import scopewise as package
from scopewise import InputError, list_models, load
from scopewise.client import Client, StreamQuery
from scopewise_media.phantoms import ColonoscopyPhantom
from scopewise_media.stills import encode_png
from tests.service.harness import OPERATION, SEED, SURGERY_BUNDLE


@pytest.fixture(scope="module")
def surgery():
    return load("surgery-phantom", device="cpu")


def test_it_returns_what_the_command_prints_and_the_same_pictures(scopewise, videos):
    command = ("analyze", "colposcopy", videos["colposcopy"], "--model", "colposcopy-phantom")
    printed = scopewise(*command, "--options", '{"seed": 3}', "--out", ".").json

    result = load("colposcopy-phantom").analyze(str(videos["colposcopy"]), seed=3)

    assert result.model_dump(mode="json") == printed
    assert len(result.images) == 4
    for image in result.images:
        assert np.array_equal(image.open(), Image.open(image.url))


def test_a_still_may_be_a_path_an_array_or_a_pil_image(surgery, tmp_path):
    first, second = OPERATION.picture(0), OPERATION.picture(20)
    Image.fromarray(first).save(path := tmp_path / "a.png")

    assert surgery.analyze(first) == surgery.analyze(path) == surgery.analyze(Image.open(path))
    assert surgery.analyze([path, second]) == surgery.analyze((first, second))
    assert surgery.analyze([path, second]) != surgery.analyze([second, path])


def test_models_are_listed_and_loaded_by_name_or_folder(surgery):
    assert surgery.info in list_models()
    assert load(SURGERY_BUNDLE, "cpu").info == load(str(SURGERY_BUNDLE), "cpu").info == surgery.info


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda _: load("oracle"), "Unknown model 'oracle'.*surgery-starter"),
        (lambda _: load(""), "Unknown model"),
        (lambda _: load("no/such/folder"), "no readable manifest"),
        (lambda _: load("surgery-phantom", device="abacus"), "device"),
        (lambda _: load("colposcopy-phantom").stream(), "can be streamed"),
        (lambda model: model.analyze("missing.mp4"), "does not exist"),
        (lambda model: model.analyze([]), "no file"),
        (lambda model: model.analyze(b"\x89PNG"), "bytes"),
        (lambda model: model.analyze(OPERATION.picture(0) / 255), "uint8"),
        (lambda model: model.analyze(OPERATION.picture(0), sead=1), "sead"),
        (lambda model: model.analyze(OPERATION.picture(0), mirrored=True), "no option mirrored"),
        (lambda model: model.stream(mirrored=True), "only options"),
    ],
)
def test_bad_input_is_named(surgery, call, cause):
    with pytest.raises(InputError, match=cause):
        call(surgery)


@pytest.mark.parametrize("task", ["surgery", "colonoscopy"])
def test_a_stream_answers_as_a_server_does(api, task):
    exam = OPERATION if task == "surgery" else ColonoscopyPhantom(SEED)
    start_s = 0 if task == "surgery" else exam.truth()["episodes"][0]["start_s"]
    frames = [(exam.picture(start_s + n / 8), n / 8) for n in range(20)]
    frames[8] = np.zeros_like(frames[8][0]), 1.0

    with load(f"{task}-phantom", "cpu").stream(seed=2) as live:
        here = [*(live.ask(*frame) for frame in frames), live.finish()]
    query = StreamQuery(task=task, model=f"{task}-phantom", seed=2)
    with Client(api.url) as client, client.stream(query) as live:
        there = [*(live.ask(encode_png(rgb), time_s) for rgb, time_s in frames), live.finish()]

    assert [one.model_dump(exclude={"latency_ms"}) for one in here] == [
        one.model_dump(exclude={"latency_ms"}) for one in there
    ]
    assert here[8].type == "not_assessed"
    assert here[-1].segments or here[-1].episodes


def test_a_bad_frame_leaves_no_trace_in_a_stream(surgery):
    picture = OPERATION.picture(0)
    with surgery.stream() as live:
        live.ask(picture, np.float32(5))
        for bad, time_s in [(picture, 4), (picture, float("nan")), (picture, "6"), (None, 6)]:
            with pytest.raises(InputError):
                live.ask(bad, time_s)
        assert live.ask(picture, 5.5).seq == 1

    with pytest.raises(InputError, match="ended"):
        live.ask(picture, 7)
    assert live.finish().frames == 2


def test_a_servers_picture_says_how_to_get_it(api, videos):
    with Client(api.url) as client:
        image = client.analyze("surgery", videos["surgery"], "surgery-phantom").images[0]
        assert Image.open(io.BytesIO(client.picture(image.url))).format == "PNG"
    with pytest.raises(InputError, match=r"Client\.picture"):
        image.open()


def test_importing_is_light_and_analysing_needs_no_torch_or_web_framework(videos):
    program = f"""
import sys
import scopewise
assert not {{"numpy", "pydantic", "onnxruntime"}} & set(sys.modules)
assert scopewise.load("surgery-phantom").analyze({str(videos["surgery"])!r}).steps
assert not {{"torch", "sklearn", "fastapi", "uvicorn"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_version_is_that_of_the_installed_package(scopewise):
    assert package.__version__ == version("scopewise")
    assert scopewise("--version")[:2] == (0, f"scopewise {package.__version__}\n")
    assert Path(package.__file__).with_name("py.typed").exists()
