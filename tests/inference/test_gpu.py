"""Starts the GPU path against a small library that answers for NVIDIA's. No graph runs on it."""

import subprocess
from pathlib import Path

import onnxruntime
import pytest

from scopewise import SHIPPED_BUNDLES
from scopewise_inference.bundle import Bundle
from scopewise_inference.runtime import Runtime, gpu
from scopewise_inference.runtime.providers import CPU, CUDA, TENSORRT
from scopewise_schemas.errors import InputError

GRAPHS = Bundle.open(SHIPPED_BUNDLES / "surgery-phantom").manifest.graphs
T4 = {"STATUS": 0, "CUDA": 13000, "NAME": "Tesla T4", "CAPABILITY": 75, "TENSORRT": 101601}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    built = tmp_path_factory.mktemp("nvidia") / "libfake.so"
    source = Path(__file__).with_name("fake_nvidia.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", built, source], check=True)
    return str(built)


@pytest.fixture
def machine(library, monkeypatch):
    """Gives a sound machine with the GPU's wheel, and a function that changes it."""

    def change(**facts):
        for name, value in facts.items():
            if name in T4:
                monkeypatch.setenv(f"FAKE_{name}", str(value))
            else:
                monkeypatch.setattr(gpu, name, value)

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [TENSORRT, CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    change(**T4, DRIVER=library, CUDNN=library, NVINFER=library)
    return change


@pytest.mark.parametrize("device", ["auto", "cuda", "tensorrt"])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"DRIVER": "libabsent.so"}, "no NVIDIA driver.*--gpus"),
        ({"STATUS": 100}, "no GPU to give: CUDA_ERROR_NO_DEVICE"),
        ({"CAPABILITY": 70}, "capability 7.0, and CUDA 13 needs 7.5"),
        ({"CUDA": 12080}, "CUDA up to 12.8.*r580"),
        ({"CUDNN": "libabsent.so"}, "libabsent.so.*gpu extra"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_an_error_with_its_cause(machine, device, fault, cause):
    machine(**fault)
    with pytest.raises(InputError, match=cause):
        Runtime(device)
    assert Runtime("cpu").gpu is None


def test_a_library_that_the_runtime_misses_is_named_and_nothing_is_printed(
    machine, monkeypatch, capfd
):
    def preload():
        print("Failed to load /venv/nvidia/cu13/lib/libcublas.so.13: libcublasLt.so.13: no file")
        print("Failed to load libcublas.so.13: libcublas.so.13: no file")

    monkeypatch.setattr(onnxruntime, "preload_dlls", preload)
    with pytest.raises(InputError, match=r"loaded: libcublas\.so\.13\. Install"):
        Runtime("cuda")
    assert capfd.readouterr().out == ""


def test_auto_takes_tensorrt_only_if_its_libraries_load(machine):
    assert (Runtime().provider, Runtime().tensorrt_version) == (TENSORRT, "10.16.1")
    machine(NVINFER="libabsent.so")
    assert Runtime().provider == CUDA
    with pytest.raises(InputError, match="tensorrt extra"):
        Runtime("tensorrt")


def folders(root, role="trunk", precision="fp16"):
    with Runtime("tensorrt", root).engine_cache.options(GRAPHS[role], precision) as options:
        return Path(options["trt_engine_cache_path"]), Path(options["trt_timing_cache_path"])


@pytest.mark.parametrize("other", [{"NAME": "NVIDIA L4"}, {"CAPABILITY": 89}, {"TENSORRT": 101501}])
def test_another_gpu_or_tensorrt_shares_neither_engines_nor_timings(machine, other, tmp_path):
    before = folders(tmp_path)
    assert folders(tmp_path) == before
    machine(**other)
    assert not {*folders(tmp_path)} & {*before}


def test_graphs_share_their_timings_and_not_their_engines(machine, tmp_path):
    kinds = [("trunk", "fp16"), ("trunk", "fp32"), ("temporal", "fp32")]
    engines, timings = zip(*(folders(tmp_path, *kind) for kind in kinds), strict=True)
    assert (len({*engines}), len({*timings})) == (3, 1)


def test_an_engine_is_kept_only_if_its_build_ended(machine, tmp_path):
    cache = Runtime("tensorrt", tmp_path).engine_cache

    def build(role, *, is_cut):
        with cache.options(GRAPHS[role], "fp32") as options:
            Path(options["trt_engine_cache_path"], f"{role}.engine").touch()
            if is_cut:
                raise KeyboardInterrupt

    build("trunk", is_cut=False)
    with pytest.raises(KeyboardInterrupt):
        build("temporal", is_cut=True)
    for role in ("trunk", "temporal"):
        folders(tmp_path, role, "fp32")

    assert [path.name for path in tmp_path.rglob("*.engine")] == ["trunk.engine"]


def test_tensorrt_is_given_the_cache_and_cuda_as_its_only_fallback(machine, monkeypatch, tmp_path):
    given = []

    def refuse(content, options, providers, **rest):
        given.extend(providers)
        raise RuntimeError("No GPU")

    runtime = Runtime("tensorrt", tmp_path)
    monkeypatch.setattr("scopewise_inference.runtime.providers.products_overflow", lambda: False)
    monkeypatch.setattr(onnxruntime, "InferenceSession", refuse)
    with pytest.raises(InputError, match="No GPU"):
        runtime.session(Bundle.open(SHIPPED_BUNDLES / "surgery-phantom"), "trunk")

    assert [name for name, _ in given] == [TENSORRT, CUDA]
    assert Path(given[0][1]["trt_engine_cache_path"]).parent == runtime.engine_cache.folder
    assert given[0][1]["trt_fp16_enable"] == "True"
