import shutil
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import numpy_helper
from torch import nn

from scopewise import SHIPPED_BUNDLES
from scopewise_inference.analyser import model_input
from scopewise_inference.bundle import Bundle
from scopewise_inference.ddim import Sampler, keyed_noise
from scopewise_inference.registry import open_analyser
from scopewise_inference.runtime import Runtime
from scopewise_inference.runtime.int8 import for_cpu
from scopewise_inference.runtime.sessions import Session
from scopewise_inference.runtime.threads import ThreadBudget
from scopewise_inference.tasks.surgery.uncertainty import summarise
from scopewise_media.recording import open_recording
from scopewise_models.backbones import PatchBackbone
from scopewise_models.metadiff.denoiser import DenoiserConfig, LabelDenoiser
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import Options
from scopewise_training import export as exporting
from scopewise_training.engine import graphs
from scopewise_training.engine.checkpoints import Run
from scopewise_training.tasks.surgery.recipe import load_metadiff


def table(steps):
    return np.array(
        [[list(s.probabilities.values()), *zip(*s.intervals.values(), strict=True)] for s in steps]
    )


def test_frame_by_frame_uploaded_and_torch_phases_agree(tiny, videos):
    run, bundle = tiny("surgery")
    analyser, recording = open_analyser(bundle, Runtime("cpu")), open_recording([videos["surgery"]])
    options = Options(seed=5)

    uploaded = analyser.analyse(recording, options).result.steps
    tracker = analyser.start(options)
    live = [tracker.feed(picture, time_s) for time_s, picture in recording.pictures(1)]

    backbone = PatchBackbone(32)
    model = load_metadiff(run, backbone).requires_grad_(False)
    pictures = np.concatenate([model_input(frame.picture, 32) for frame in recording.frames(1)])
    logits, _ = model.classify(backbone(torch.from_numpy(pictures))[None], model.blank_memory(1))
    in_torch = []
    for second, guide in enumerate(logits[0].softmax(1)):
        noise = torch.from_numpy(keyed_noise((2, 100, 7), 5, second))
        estimates = model.denoiser.sample(guide, noise, 10).numpy()
        in_torch.append(summarise(second, estimates, analyser.config))

    assert live == uploaded
    np.testing.assert_allclose(table(uploaded), table(in_torch), atol=1e-5)


def test_a_graph_that_differs_from_torch_fails_the_export_and_spares_the_old_bundle(
    tiny, tmp_path, monkeypatch
):
    run, bundle = tiny("surgery")
    out = shutil.copytree(bundle, tmp_path / "bundle")
    before = {path: path.read_bytes() for path in out.iterdir()}

    def faulty(spec, to_onnx=graphs.to_onnx):
        model = to_onnx(spec)
        for node in model.graph.node:
            node.op_type = node.op_type.replace("Softplus", "Relu")
        return model

    monkeypatch.setattr(graphs, "to_onnx", faulty)
    with pytest.raises(graphs.ExportError, match="denoiser graph's label differs"):
        exporting.export(run, out)
    assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == before


def test_int8_storage_is_exact_for_rounded_weights():
    layer = nn.Linear(96, 64)
    layer.weight.data = torch.mul(*graphs.int8_grid(layer.weight.data))
    spec = graphs.GraphSpec(layer, layer, lambda _: {"x": torch.randn(1, 5, 96)}, ["y"])
    model = graphs.to_onnx(spec)

    graphs.store_as_int8(model)

    onnx.checker.check_model(model, full_check=True)
    stored = sum(numpy_helper.to_array(tensor).nbytes for tensor in model.graph.initializer)
    assert stored < 0.3 * layer.weight.nbytes
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = Session(
        onnxruntime.InferenceSession(model.SerializeToString(), options), ThreadBudget(1)
    )
    assert graphs.compare("test", spec, session) < 1e-5


def test_a_cpu_multiplies_rounded_weights_in_int8_and_leaves_the_others():
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(96, 64), nn.Linear(64, 32))
    layers[0].weight.data = torch.mul(*graphs.int8_grid(layers[0].weight.data))
    layers[0].bias.data += 1
    spec = graphs.GraphSpec(layers, layers, lambda _: {"x": torch.randn(1, 5, 96)}, ["y"])
    graph, content = graphs.serialise("test", spec, rounded=True)
    x = spec.inputs(1)["x"].numpy()

    fast, exact = (
        Runtime("cpu", precision=precision).open("trunk", content, graph)(x=x)[0]
        for precision in ("auto", "fp32")
    )

    nodes = onnx.load_model_from_string(for_cpu(content, int8=True)).graph.node
    assert [node.op_type for node in nodes] == ["DynamicQuantizeMatMul", "MatMul", "Add"]
    assert 1e-5 < abs(fast - exact).max() < 0.02


def test_a_bundle_holds_no_local_path(tiny):
    _, bundle = tiny("colposcopy")
    for path in bundle.iterdir():
        assert b"site-packages" not in path.read_bytes()
        assert str(bundle.parent).encode() not in path.read_bytes()


def test_a_damaged_checkpoint_is_named(tiny, tmp_path):
    folder = shutil.copytree(tiny("surgery")[0].folder, tmp_path / "run")
    (folder / "metadiff.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match=r"metadiff\.safetensors is missing or damaged"):
        exporting.export(Run.open(folder), tmp_path / "bundle")


def test_a_denoiser_of_noise_is_sampled_in_service_as_in_torch():
    torch.manual_seed(0)
    denoiser = LabelDenoiser(7, DenoiserConfig(16, "noise", guide_noise=0)).requires_grad_(False)

    def inputs(count):
        signals = {name: torch.rand(count, 7) for name in ("offset", "guide")}
        return signals | {"step": denoiser.diffusion.random_steps(count)}

    spec = graphs.GraphSpec(denoiser, denoiser, inputs, ["label"], graphs.DynamicAxis(5, 9))
    graph, content = graphs.serialise("denoiser", spec, rounded=False)
    schedule = Bundle.open(SHIPPED_BUNDLES / "surgery-phantom").manifest.schedule
    manifest = SimpleNamespace(schedule=schedule, graphs={"denoiser": graph})
    bundle = SimpleNamespace(manifest=manifest, read_graph=lambda role: content)
    guide, noise = torch.rand(5, 7).softmax(1), torch.randn(2, 5, 7)

    served = Sampler(bundle, "denoiser", Runtime("cpu")).estimates(noise[1], 4, guide=guide)

    np.testing.assert_allclose(served, denoiser.sample(guide, noise, 4), rtol=1e-3, atol=0.01)
