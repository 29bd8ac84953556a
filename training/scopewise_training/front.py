"""What stands between the cache and the trained layers."""

import hashlib
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from scopewise_inference.ood import signatures
from scopewise_inference.reader import spread
from scopewise_inference.runtime import Runtime
from scopewise_inference.runtime.sessions import Floats, Session
from scopewise_media.frame import Picture, resize
from scopewise_models.adapter import Projection
from scopewise_training.graphs import serialise
from scopewise_training.job import Job
from scopewise_training.settings import PATCHES
from scopewise_training.shelf import Column, Record, Shelf
from scopewise_training.trunks import build_trunk, is_kept_in_run, trains_in_int8, trunk_spec

FRAMES_AT_ONCE = 8
MEASURED_PICTURES = 128


def packed(picture: Picture, size: int) -> Picture:
    """`model_input` before its division: RGB first, as bytes."""
    return resize(picture, size, size).transpose(2, 0, 1)


def weights_digest(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for tensor in module.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()


class Front(nn.Module):
    """Turns cached inputs into tokens.

    A frozen trunk's tokens are computed once and cached. For a trunk that is tuned, reads clips
    or costs nothing, the cache holds pictures, and the trunk is part of this module.
    """

    def __init__(self, job: Job, *, recompute: bool = False) -> None:
        """`recompute` holds only a few frames' activations, at the cost of a second pass."""
        super().__init__()
        self._job, self._recompute, settings = job, recompute, job.settings.trunk
        job.seed("trunk")
        kept = job.earlier is not None and job.earlier.has("trunk")
        trunk = build_trunk(settings.model_copy(update={"pretrained": False}) if kept else settings)
        job.inherit("trunk", trunk)
        self.size, self.grid, self.channels = trunk.size, trunk.grid, trunk.channels
        is_live = settings.tuned != "none" or settings.clip > 1 or settings.name == PATCHES
        self.live = trunk.to(job.device) if is_live else None
        # In a tuple, so that checkpoints leave a frozen trunk out.
        self._held = (trunk.to(job.device),)
        self._as_served = trains_in_int8(settings, job.device)
        precision = "int8" if self._as_served else job.precision
        self._key = None if is_live else (settings.name, weights_digest(trunk), precision)

    def forward(self, inputs: Tensor) -> Tensor:
        """Pictures, clips of pictures or cached tokens → tokens."""
        inputs = inputs.to(self._job.device)
        if self.live is None:
            return inputs.float()
        if not self._recompute or not any(p.requires_grad for p in self.parameters()):
            return self._tokens(inputs)
        frames_each = inputs.shape[1] if inputs.ndim == 5 else 1
        parts = inputs.split(max(FRAMES_AT_ONCE // frames_each, 1))
        return torch.cat([checkpoint(self._tokens, part, use_reentrant=False) for part in parts])

    def inputs(self, shelf: Shelf) -> Column:
        """What `forward` takes for each record's `picture`."""
        pictures = shelf.column("picture")
        if self.live is not None:
            return pictures

        def encode(number: int) -> Iterator[Record]:
            for rows in shelf.batches(number, FRAMES_AT_ONCE):
                yield from ({"tokens": one} for one in self._frozen_tokens(pictures[rows]))

        def content(number: int) -> str:
            """Pictures that only get other labels are not encoded again."""
            digest = hashlib.sha256()
            for rows in shelf.batches(number, FRAMES_AT_ONCE):
                digest.update(pictures[rows].numpy().data)
            return digest.hexdigest()

        keys = [(content(number), self._key) for number in range(len(shelf.files))]
        layout = np.dtype([("tokens", np.float16, (1 + self.grid**2, self.channels))])
        return self._job.shelve("Encoding frames", keys, layout, encode).column("tokens")

    @torch.no_grad()
    def measure(self, module: nn.Module, inputs: Column, rows: Tensor) -> None:
        """Give the layers that standardise their input the statistics of these rows."""
        layers = [m for m in module.modules() if isinstance(m, Projection) and m.config.standardise]
        if layers:
            sample = rows[sorted(spread(len(rows), MEASURED_PICTURES))]
            tokens = torch.cat([self(inputs[part]) for part in sample.split(FRAMES_AT_ONCE)])
            for layer in layers:
                layer.measure(tokens)

    @torch.no_grad()
    def signatures(self, inputs: Column, rows: Tensor) -> Floats:
        parts = (self(inputs[part]).cpu().numpy() for part in rows.split(FRAMES_AT_ONCE))
        return np.concatenate([signatures(tokens).copy() for tokens in parts])

    def keep_trunk(self) -> None:
        """Put the trunk in the run, unless its name is enough to rebuild it."""
        if is_kept_in_run(self._job.settings.trunk):
            self._job.save("trunk", self._held[0].state_dict())

    @cached_property
    def _served_trunk(self) -> Session:
        graph, content = serialise("trunk", trunk_spec(self._held[0]), rounded=True)
        return Runtime("cpu").open("trunk", content, graph)

    @torch.no_grad()
    def _frozen_tokens(self, pictures: Tensor) -> Floats:
        if self._as_served:
            alone = (self._served_trunk(pictures=one[None].numpy() / 255) for one in pictures)
            return np.concatenate([outputs[0] for outputs in alone])
        return self._tokens(pictures.to(self._job.device)).cpu().numpy()

    def _tokens(self, pictures: Tensor) -> Tensor:
        (trunk,) = self._held
        with self._job.autocast():
            tokens = (trunk.read_clips if pictures.ndim == 5 else trunk)(pictures / 255)
        return tokens.float()
