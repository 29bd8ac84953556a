"""All that can be known of the TensorRT path without a GPU."""

import onnx.parser
import pytest

from scopewise import SHIPPED_BUNDLES
from scopewise_inference.analyser import describe
from scopewise_inference.bundle import Bundle
from scopewise_inference.ddim import as_ddim_steps
from scopewise_inference.registry import bundle_folders
from scopewise_inference.runtime.providers import CUDA, TENSORRT, Runtime, tensorrt_options
from tests.tensorrt import objections, objections_to

STARTER = Bundle.open(SHIPPED_BUNDLES / "surgery-starter")


@pytest.mark.parametrize("folder", bundle_folders([SHIPPED_BUNDLES]), ids=lambda path: path.name)
def test_tensorrt_parses_every_shipped_operator(folder, tmp_path):
    assert objections(Bundle.open(folder), tmp_path) == []


def test_it_would_not_parse_these():
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18]>
        graph (float[4] x, int64[1] axes) => (float[1] y) {
            drawn = Bernoulli(x)
            y = ReduceMax(drawn, axes)
        }
    """)
    assert list(objections_to(model)) == ["Bernoulli", "ReduceMax along computed axes"]


def test_the_profile_covers_every_count_of_trajectories():
    _, graph = as_ddim_steps(STARTER.read_graph("denoiser"), STARTER.manifest.graphs["denoiser"])
    options = tensorrt_options(graph)
    assert options["trt_profile_min_shapes"] == "offset:1x7,guide:1x7"
    assert options["trt_profile_max_shapes"] == "offset:1000x7,guide:1000x7"
    assert "trt_fp16_enable" not in options


@pytest.mark.parametrize(
    ("provider", "asked", "trunk"),
    [(TENSORRT, "auto", "fp16"), (TENSORRT, "fp32", "fp32"), (CUDA, "auto", "fp32")],
)
def test_only_the_trunk_runs_in_fp16_and_results_say_so(provider, asked, trunk):
    runtime = Runtime("cpu", precision=asked)
    runtime.provider = provider
    chosen = [runtime.precision_of(*one) for one in STARTER.manifest.graphs.items()]
    assert chosen == [trunk, "fp32", "fp32"]
    assert describe(STARTER, runtime).precision == f"{trunk} with int8 weights"
