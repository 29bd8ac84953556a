"""The medical video learner and its dual prediction (MedVCR §3.2, §3.3).

A picture is scored by region: the twelve sectors about the os, or the whole picture. All regions
share their weights, so turning a picture turns its scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor, nn

from scopewise_models.adapter import Adapter, AdapterConfig
from scopewise_models.checks import require, require_positive
from scopewise_models.diffusion import sinusoids


@dataclass(frozen=True)
class LearnerConfig:
    adapter: AdapterConfig = field(default_factory=AdapterConfig)
    layers: int = 1
    """Of the temporal Transformer. With none, each frame is read alone."""
    heads: int = 4
    dropout: float = 0.1
    focus: float = 1.0
    """How far pooling leans from a region's mean towards its most suspicious cell."""
    area_head: bool = False
    """Find the area to redraw with a head of its own, since hours follow a lesion's outline."""

    def __post_init__(self) -> None:
        require_positive(self, "heads", "focus")
        require(0 <= self.dropout < 1, "dropout must be from 0 to below 1")
        whole = self.adapter.width % (2 * self.heads) == 0
        require(whole, "the adapter's width must be a multiple of twice the heads")


class FrameReading(NamedTuple):
    logits: Tensor
    """Frames × (regions · outputs): Eq. 11."""
    embeddings: Tensor
    """Frames × regions × width: Eq. 5."""
    evidence: Tensor
    """Frames × rows × columns: the frame head's logit for each cell, before pooling."""
    area: Tensor
    """The same shape: whether each cell lies in a lesion. Without a head for it, the evidence."""


class VideoReading(NamedTuple):
    overall: Tensor
    """Videos × (regions · outputs), from the temporal token: Eq. 10."""
    by_frame: Tensor
    """Videos × frames × (regions · outputs)."""


class Learner(nn.Module):
    """`outputs` is 1, or 12 for the paper's head, which reads all hours from one region."""

    def __init__(self, channels: int, config: LearnerConfig, outputs: int = 1) -> None:
        super().__init__()
        self.focus, self.width = config.focus, config.adapter.width
        self.adapter = Adapter(channels, config.adapter)
        self.frame_head = nn.Conv2d(self.width, outputs, 1)
        self.area_head = nn.Conv2d(self.width, 1, 1) if config.area_head else None
        self.spill = nn.Parameter(torch.zeros(2))
        self.norm = nn.LayerNorm(self.width)
        self.token = nn.Parameter(0.02 * torch.randn(1, 1, self.width))
        self.transformer = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    self.width,
                    config.heads,
                    2 * self.width,
                    config.dropout,
                    batch_first=True,
                    norm_first=True,
                )
                for _ in range(config.layers)
            )
        )
        self.video_head = nn.Sequential(nn.LayerNorm(self.width), nn.Linear(self.width, outputs))

    def read_frames(self, tokens: Tensor, regions: Tensor) -> FrameReading:
        """`regions` is frames × regions × cells, and each region's weights sum to 1."""
        cells = self.adapter(tokens)
        cell_logits = self.frame_head(cells)
        evidence = cell_logits.amax(1)
        log_share = regions.clamp_min(1e-30).log()
        focused = self.focus * cell_logits.flatten(2)[:, None] + log_share[:, :, None]
        attention = (self.focus * evidence.flatten(1)[:, None] + log_share).softmax(2)
        embeddings = self.norm(attention @ cells.flatten(2).transpose(1, 2))
        logits = self._with_neighbours(focused.logsumexp(3) / self.focus).flatten(1)
        area = evidence if self.area_head is None else self.area_head(cells)[:, 0]
        return FrameReading(logits, embeddings, evidence, area)

    def read_video(self, embeddings: Tensor, positions: Tensor) -> VideoReading:
        """Eq. 6, region by region. `embeddings` is videos × frames × regions × width, and
        `positions` gives each frame's stage, or its place in the window."""
        videos, _, regions, _ = embeddings.shape
        placed = embeddings + sinusoids(positions, self.width)[:, :, None]
        sequences = placed.transpose(1, 2).flatten(0, 1)
        sequences = torch.cat([self.token.expand(sequences.shape[0], 1, -1), sequences], 1)
        logits = self.video_head(self.transformer(sequences))
        logits = logits.unflatten(0, (videos, regions)).transpose(1, 2).flatten(2)
        return VideoReading(logits[:, 0], logits[:, 1:])

    def _with_neighbours(self, logits: Tensor) -> Tensor:
        """A lesion in the next sector, or anywhere in the picture, makes one here likelier."""
        if logits.shape[1] == 1:
            return logits
        beside = (logits.roll(1, 1) + logits.roll(-1, 1)) / 2
        near, far = (4 * self.spill).sigmoid()
        spilled: Tensor = logits + near * beside + far * logits.mean(1, keepdim=True)
        return spilled


class Committee(nn.Module):
    """Learners that were trained on different patients, served as one."""

    def __init__(self, members: Sequence[Learner]) -> None:
        super().__init__()
        self.members, self._registered = members, nn.ModuleList(members)
        self.width = sum(member.width for member in members)

    def read_frames(self, tokens: Tensor, regions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean logits, all members' embeddings side by side, and the mean area."""
        readings = [member.read_frames(tokens, regions) for member in self.members]
        logits, embeddings, _, areas = zip(*readings, strict=True)
        return torch.stack(logits).mean(0), torch.cat(embeddings, 2), torch.stack(areas).mean(0)

    def read_video(self, embeddings: Tensor, positions: Tensor) -> VideoReading:
        shares = zip(self.members, embeddings.chunk(len(self.members), 3), strict=True)
        readings = [member.read_video(own, positions) for member, own in shares]
        return VideoReading(*(torch.stack(part).mean(0) for part in zip(*readings, strict=True)))


def dual_logits(video: Tensor, observed: Tensor, benign: Tensor) -> Tensor:
    """Eq. 12 before its sigmoid.

    The counterfactual is always the benign one. The paper trains with the one opposite to the
    true state, which lets the label choose the input.
    """
    return video + observed - benign
