import numpy as np
import onnxruntime
import pytest

from scopewise import SHIPPED_BUNDLES
from scopewise_inference.bundle import Bundle
from scopewise_inference.ddim import Sampler, keyed_noise, steps_of
from scopewise_inference.runtime import Runtime

BUNDLE = Bundle.open(SHIPPED_BUNDLES / "surgery-starter")
NOISE, GUIDE = keyed_noise((5, 7), 0), np.abs(keyed_noise((5, 7), 1)) / 5


@pytest.fixture(scope="module")
def sampler():
    return Sampler(BUNDLE, "denoiser", Runtime("cpu"))


@pytest.mark.parametrize("count", [1, 9, 10, 11, 25])
def test_runs_of_steps_give_what_the_stored_graph_gives_step_by_step(sampler, count):
    denoiser, offset, expected = Runtime("cpu").session(BUNDLE, "denoiser"), NOISE, []
    for step in steps_of(BUNDLE.manifest.schedule, count):
        expected += denoiser(offset=offset, guide=GUIDE, step=step["step"].repeat(len(NOISE)))
        offset = step["noisy_share"] * offset + step["clean_share"] * (expected[-1] - GUIDE)

    assert sampler.estimates(NOISE, count, guide=GUIDE) == pytest.approx(
        np.stack(expected), abs=1e-4
    )
    assert sampler.sample(NOISE, count, guide=GUIDE) == pytest.approx(expected[-1], abs=1e-4)


def test_a_trajectory_is_sent_to_the_device_once_and_never_synchronises_it(sampler, monkeypatch):
    sent, bind = [], onnxruntime.IOBinding.bind_cpu_input

    def noting(binding, name, array):
        sent.append(name)
        bind(binding, name, array)

    monkeypatch.setattr(onnxruntime.IOBinding, "bind_cpu_input", noting)
    # On a GPU the first two wait for the whole device, and so does freeing the third's memory.
    monkeypatch.delattr(onnxruntime.IOBinding, "synchronize_inputs")
    monkeypatch.delattr(onnxruntime.IOBinding, "synchronize_outputs")
    monkeypatch.delattr(onnxruntime.OrtValue, "ortvalue_from_numpy")

    sampler.estimates(NOISE, 100, guide=GUIDE)

    assert [sent.count(name) for name in ("offset", "guide", "step")] == [1, 1, 10]
