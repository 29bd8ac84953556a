"""Samples from both models' diffusions with deterministic DDIM (Song et al. 2021)."""

import hashlib
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto
from onnx.helper import make_tensor_value_info

from scopewise_inference.bundle import Bundle
from scopewise_inference.runtime import Runtime
from scopewise_inference.runtime.rewriting import GraphEditor
from scopewise_inference.runtime.sessions import Floats, Inputs
from scopewise_schemas.manifest import Graph, Schedule, ShapeRange

NOISY_INPUT = {"denoiser": "offset", "generator": "noisy"}
"""This names the noisy input of each graph that diffuses, by the graph's role."""

STEPS_A_RUN = {"denoiser": 10, "generator": 1}
"""One run of a graph takes this many steps. A denoiser's step is so small that starting a run would
cost more, and a generator's so large that an exam must be able to pause between two."""

_STEP_INPUTS = {
    "step": TensorProto.INT64,
    "noisy_share": TensorProto.FLOAT,
    "clean_share": TensorProto.FLOAT,
}


class Sampler:
    """Runs a graph that estimates the clean signal, step by step, on the runtime's device."""

    def __init__(self, bundle: Bundle, role: str, runtime: Runtime) -> None:
        self._schedule, self._role = bundle.manifest.schedule, role
        self._steps = runtime.session(bundle, role, derive=as_ddim_steps)

    def estimates(self, noise: Floats, steps: int | None, **conditions: NDArray[Any]) -> Floats:
        """Return every step's estimate of the clean signal."""
        return np.concatenate(list(self._run(noise, steps, conditions)))

    def sample(self, noise: Floats, steps: int | None, **conditions: NDArray[Any]) -> Floats:
        """Return the last estimate. No other is kept."""
        for estimates in self._run(noise, steps, conditions):
            last: Floats = estimates[-1]
        return last

    def _run(self, noise: Floats, steps: int | None, conditions: Inputs) -> Iterator[Floats]:
        """Yield each run's estimates, without those of the steps that only fill the last run."""
        count, length = steps or self._schedule.steps, STEPS_A_RUN[self._role]
        noisy, runs = NOISY_INPUT[self._role], _runs_of(self._schedule, count, length)
        outputs = self._steps.repeat(noisy, {noisy: noise, **conditions}, runs)
        return (estimates[: count - n * length] for n, estimates in enumerate(outputs))


@lru_cache(16)
def _runs_of(schedule: Schedule, count: int, length: int) -> list[Inputs]:
    steps = steps_of(schedule, count)
    steps += steps[-1:] * (-count % length)
    return [
        {name: np.concatenate([one[name] for one in steps[at : at + length]]) for name in steps[0]}
        for at in range(0, count, length)
    ]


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


def as_ddim_steps(content: bytes, graph: Graph) -> tuple[bytes, Graph]:
    """Return a graph that takes a run of DDIM steps, and gives their estimates and the new state.

    All trajectories share each step, so that what depends on it alone is computed once.
    """
    editor = GraphEditor(model := onnx.load_model_from_string(content))
    inputs = {one.name: one for one in model.graph.input}
    [(role, noisy)] = [(role, name) for role, name in NOISY_INPUT.items() if name in inputs]
    length, state, estimates = STEPS_A_RUN[role], noisy, []
    for number in range(length):
        place = editor.store(np.array([number], np.int64))
        step, noisy_share, clean_share = (editor.add("Gather", one, place) for one in _STEP_INPUTS)
        clean = editor.copy(model.graph.output[0].name, {noisy: state, "step": step})
        estimates.append(editor.add("Unsqueeze", clean, editor.store(np.zeros(1, np.int64))))
        if "guide" in inputs:  # MetaDiff estimates y, but diffuses y − z.
            clean = editor.add("Sub", clean, "guide")
        parts = editor.add("Mul", state, noisy_share), editor.add("Mul", clean, clean_share)
        state = editor.add("Add", *parts)
    outputs = editor.add("Concat", *estimates, axis=0), state
    model.graph.ClearField("output")
    model.graph.output.extend(make_tensor_value_info(n, TensorProto.FLOAT, None) for n in outputs)
    model.graph.input.remove(inputs["step"])
    model.graph.input.extend(make_tensor_value_info(*one, [length]) for one in _STEP_INPUTS.items())
    model.graph.ClearField("value_info")
    editor.finish()
    derived = model.SerializeToString()
    fixed = ShapeRange(smallest=[length], usual=[length], largest=[length])
    shapes = graph.inputs | dict.fromkeys(_STEP_INPUTS, fixed)
    changes = {"inputs": shapes, "sha256": hashlib.sha256(derived).hexdigest()}
    return derived, graph.model_copy(update=changes)


def keyed_noise(shape: tuple[int, ...], *key: int) -> Floats:
    """Return noise that depends on its key alone, and not on what was drawn before."""
    return np.random.default_rng(key).standard_normal(shape, np.float32)
