"""The operations that MetaDiff is trained on, cut into windows."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from scopewise_models.metadiff.network import UNLABELLED, MetaDiff, Window
from scopewise_training.metadiff.settings import MetaSettings
from scopewise_training.shelf import Column

Rows = NDArray[np.int64]


@dataclass(frozen=True)
class Course:
    """A table of frames, and operations as sequences of its rows."""

    inputs: Tensor | Column
    labels: Rows
    pictures: Rows
    """Rows that are views of one picture share a number."""
    recordings: Rows
    """The case that each row comes from, by its place in the list."""
    seconds: Rows
    """Of each row, from the start of its recording."""
    operations: list[Rows]

    def as_filmed(self) -> list[Rows]:
        """The operations in their unchanged view, which is the first of each recording's."""
        sources = [self.recordings[rows[0]] for rows in self.operations]
        return [self.operations[number] for number in np.unique(sources, return_index=True)[1]]

    def window(self, rows: Rows, learned: NDArray[np.bool_], memory: Tensor) -> Window:
        labels = torch.from_numpy(np.where(learned, self.labels[rows], UNLABELLED))
        inputs = self.inputs[torch.from_numpy(rows)]
        return Window(inputs.to(memory.device), labels.to(memory.device), memory)


class MetaSet:
    """The same number of draws from each phase, of frames that are taken out of training."""

    def __init__(self, course: Course, settings: MetaSettings, rng: np.random.Generator) -> None:
        self._course, self._settings = course, settings
        self.holds = np.zeros(len(course.labels), bool)
        labelled = course.labels != UNLABELLED
        sources = rng.permutation(np.unique(course.recordings[labelled]))[: settings.videos]
        eligible = labelled & np.isin(course.recordings, sources)
        for phase in np.unique(course.labels[eligible]):
            pictures = np.unique(course.pictures[eligible & (course.labels == phase)])
            count = min(settings.frames_per_phase, -(-len(pictures) // 5))
            self.holds |= np.isin(course.pictures, rng.choice(pictures, count, replace=False))
        places = np.array(
            [
                (course.labels[rows[position]], operation, position)
                for operation, rows in enumerate(course.operations)
                for position in np.flatnonzero(self.holds[rows])
            ]
        )
        self._places = [places[places[:, 0] == phase, 1:] for phase in np.unique(places[:, 0])]

    def draw(self, model: MetaDiff, rng: np.random.Generator) -> Window:
        """Windows that end on a meta frame, which alone is labelled."""
        count, context = self._settings.batch, self._settings.context
        phases = np.resize(rng.permutation(len(self._places)), count)
        rows = np.stack(
            [
                self._course.operations[operation][np.arange(end + 1 - context, end + 1).clip(0)]
                for operation, end in (rng.choice(self._places[phase]) for phase in phases)
            ]
        )
        last = np.broadcast_to(np.arange(context) == context - 1, rows.shape)
        return self._course.window(rows, last, model.blank_memory(count))


class Lanes(nn.Module):
    """Walks through several operations at once, carrying the LSTM's memory from window to window.

    A model that starts every window afresh would, in service, meet states that it never saw.
    It is a module so that checkpoints hold its place.
    """

    places: Tensor
    memory: Tensor

    def __init__(self, course: Course, excluded: NDArray[np.bool_], blank_memory: Tensor) -> None:
        super().__init__()
        self._course, self._excluded = course, excluded
        ended = [0, len(course.operations[0])]
        self.register_buffer("places", torch.tensor([ended] * len(blank_memory)))
        self.register_buffer("memory", blank_memory)

    def next_window(self, length: int, rng: np.random.Generator) -> Window:
        operations = self._course.operations
        rows, present = [], []
        for lane, (operation, start) in enumerate(self.places.tolist()):
            if start >= len(operations[operation]):
                operation, start = int(rng.integers(len(operations))), 0
                self.memory[lane] = 0
            positions = np.arange(start, start + length)
            rows.append(operations[operation].take(positions, mode="clip"))
            present.append(positions < len(operations[operation]))
            self.places[lane] = torch.tensor([operation, start + length])
        table = np.stack(rows)
        return self._course.window(table, np.stack(present) & ~self._excluded[table], self.memory)

    def remember(self, memory: Tensor) -> None:
        self.memory = memory.detach().clone()
