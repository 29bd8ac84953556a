"""Samples from both models' diffusions with deterministic DDIM (Song et al. 2021)."""

import hashlib
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.helper import make_tensor_value_info

from scopewise_inference.bundle import Bundle
from scopewise_inference.runtime import Runtime
from scopewise_inference.runtime.rewriting import GraphEditor
from scopewise_inference.runtime.sessions import Floats, Inputs
from scopewise_schemas.manifest import Graph, Schedule, ShapeRange

NOISY_INPUT = {"denoiser": "offset", "generator": "noisy"}
"""This names the noisy input of each graph that diffuses, by the graph's role."""

_ONE = ShapeRange(smallest=[1], usual=[1], largest=[1])


class Sampler:
    """Runs a graph that estimates the clean signal, step by step, on the runtime's device."""

    def __init__(self, bundle: Bundle, role: str, runtime: Runtime) -> None:
        self._schedule, self._noisy = bundle.manifest.schedule, NOISY_INPUT[role]
        self._step = runtime.session(bundle, role, derive=as_one_step)

    def estimates(self, noise: Floats, steps: int | None, **conditions: NDArray[Any]) -> Floats:
        """Return every step's estimate of the clean signal."""
        return np.stack([estimate.numpy() for estimate in self._run(noise, steps, conditions)])

    def sample(self, noise: Floats, steps: int | None, **conditions: NDArray[Any]) -> Floats:
        """Return the last estimate. No other is kept."""
        for estimate in self._run(noise, steps, conditions):
            last = estimate
        return np.array(last.numpy(), np.float32)

    def _run(self, noise: Floats, steps: int | None, conditions: Inputs) -> Iterator[Any]:
        plan = steps_of(self._schedule, steps or self._schedule.steps)
        return self._step.repeat(self._noisy, {self._noisy: noise, **conditions}, plan)


@lru_cache(16)
def steps_of(schedule: Schedule, count: int) -> list[Inputs]:
    """Return each step's time, and the shares of the noisy and the clean signal in the next."""
    beta = np.linspace(schedule.beta_start, schedule.beta_end, schedule.train_steps)
    alpha_bar = np.concatenate([[1], np.cumprod(1 - beta)])
    signal, spread = np.sqrt(alpha_bar), np.sqrt(1 - alpha_bar)
    times = [schedule.train_steps * left // count for left in range(count, -1, -1)]
    return [
        {
            "step": np.array([now], np.int64),
            "noisy_share": np.array([kept := spread[after] / spread[now]], np.float32),
            "clean_share": np.array([signal[after] - kept * signal[now]], np.float32),
        }
        for now, after in pairwise(times)
    ]


def as_one_step(content: bytes, graph: Graph) -> tuple[bytes, Graph]:
    """Return the graph with DDIM's update as a second output.

    All trajectories share one `step`, so that what depends on it alone is computed once.
    """
    editor = GraphEditor(model := onnx.load_model_from_string(content))
    inputs = {one.name: one for one in model.graph.input}
    [noisy], clean = inputs.keys() & NOISY_INPUT.values(), model.graph.output[0].name
    if "guide" in inputs:  # MetaDiff estimates y, but diffuses y − z.
        clean = editor.add("Sub", clean, "guide")
    parts = editor.add("Mul", noisy, "noisy_share"), editor.add("Mul", clean, "clean_share")
    following = editor.add("Add", *parts)
    model.graph.output.append(onnx.helper.make_value_info(following, inputs[noisy].type))
    inputs["step"].CopyFrom(make_tensor_value_info("step", onnx.TensorProto.INT64, [1]))
    shares = ["noisy_share", "clean_share"]
    model.graph.input.extend(make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1]) for n in shares)
    model.graph.ClearField("value_info")
    editor.finish()
    derived = model.SerializeToString()
    shapes = graph.inputs | dict.fromkeys(["step", *shares], _ONE)
    changes = {"inputs": shapes, "sha256": hashlib.sha256(derived).hexdigest()}
    return derived, graph.model_copy(update=changes)


def keyed_noise(shape: tuple[int, ...], *key: int) -> Floats:
    """Return noise that depends on its key alone, and not on what was drawn before."""
    return np.random.default_rng(key).standard_normal(shape, np.float32)
