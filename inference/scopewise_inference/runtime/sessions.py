"""Runs one opened graph."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnxruntime import InferenceSession, IOBinding, OrtValue

from scopewise_inference.runtime.profiling import step
from scopewise_inference.runtime.threads import ThreadBudget

Floats = NDArray[np.float32]
Inputs = Mapping[str, NDArray[Any]]

_ELEMENT_TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64}


class Session:
    """Takes a graph's inputs by name, and returns its outputs in order.

    `wide` is the same graph on every core. It runs in the other's stead when the cores are idle.
    """

    def __init__(
        self, session: InferenceSession, threads: ThreadBudget, wide: InferenceSession | None = None
    ) -> None:
        self._session, self._threads, self._wide = session, threads, wide
        self._types = {item.name: _ELEMENT_TYPES[item.type] for item in session.get_inputs()}
        self._outputs = [item.name for item in session.get_outputs()]
        self._device = "cpu" if session.get_providers() == ["CPUExecutionProvider"] else "cuda"

    def __call__(self, **inputs: NDArray[Any]) -> list[Floats]:
        with self._turn() as session:
            outputs: list[Floats] = session.run(None, self._typed(inputs))
        return outputs

    def repeat(self, carried: str, inputs: Inputs, changes: Iterable[Inputs]) -> Iterator[Floats]:
        """Run a graph of two outputs once for each change of its inputs, and yield the first.

        The second is the next run's input `carried`, and stays on the device, as `inputs` do.

        On a GPU, each run has a CUDA stream that no other run shares, and ends by waiting for that
        stream alone. Binding an array waits only for its copy. So nothing here needs the binding's
        `synchronize_inputs`, which would wait for the whole device.
        """
        arrays, bindings = self._typed(inputs), dict[InferenceSession, IOBinding]()
        state: OrtValue | None = None
        for change in changes:
            with self._turn() as session:
                fresh = {} if session in bindings else arrays
                binding = bindings[session] = bindings.get(session) or session.io_binding()
                for name, array in {**fresh, **change}.items():
                    binding.bind_cpu_input(name, array)
                if state is not None:
                    binding.bind_ortvalue_input(carried, state)
                for name, device in zip(self._outputs, ("cpu", self._device), strict=True):
                    binding.bind_output(name, device)
                session.run_with_iobinding(binding)
                result, state = binding.get_outputs()
            yield np.array(result.numpy())

    def _typed(self, inputs: Inputs) -> Inputs:
        """Keep the inputs that the graph takes, in the types that it takes."""
        return {
            name: np.ascontiguousarray(inputs[name], kind)
            for name, kind in self._types.items()
            if name in inputs
        }

    @contextmanager
    def _turn(self) -> Iterator[InferenceSession]:
        with step("model"):
            if self._wide is None:
                yield self._session
                return
            with self._threads.all_if_idle() as is_idle:
                yield self._wide if is_idle else self._session
