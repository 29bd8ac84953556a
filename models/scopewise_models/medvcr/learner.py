"""The medical video learner (MedVCR §3.2), and the dual prediction of Eq. 12: `dual_logits`.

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
    """The temporal Transformer has this many. With none, each frame is read alone."""
    heads: int = 4
    dropout: float = 0.1
    focus: float = 1.0
    """It sets how far pooling leans from a region's mean towards its most suspicious cell."""
    area_head: bool = False
    """It gives the area to inpaint a head of its own, since hours follow a lesion's outline."""

    def __post_init__(self) -> None:
        require_positive(self, "heads", "focus")
        require(0 <= self.dropout < 1, "dropout must be from 0 to below 1")
        whole = self.adapter.width % (2 * self.heads) == 0
        require(whole, "the adapter's width must be a multiple of twice the heads")


class FrameOutput(NamedTuple):
    """Holds what the learner makes of single frames."""

    logits: Tensor
    """The frame head's logits (Eq. 11) are frames × (regions · outputs)."""
    embeddings: Tensor
    """The embeddings (Eq. 5) are frames × regions × width."""
    heatmap: Tensor
    """It holds the frame head's logit for each cell before pooling: frames × rows × columns."""
    area: Tensor
    """It says whether each cell lies in a lesion. Without a head for it, it is the heatmap."""


class VideoOutput(NamedTuple):
    """Holds the temporal Transformer's logits."""

    overall: Tensor
    """The temporal token's logits (Eq. 10) are videos × (regions · outputs)."""
    by_frame: Tensor
    """Each frame's logits are videos × frames × (regions · outputs)."""


class Learner(nn.Module):
    """Scores frames one by one, and then as a video.

    `outputs` is 1, or 12 for the paper's head, which reads all hours from one region.
    """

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

    def read_frames(self, tokens: Tensor, regions: Tensor) -> FrameOutput:
        """Embed and score each region of each frame.

        `regions` is frames × regions × cells, and each region's weights sum to 1.
        """
        cells = self.adapter(tokens)
        cell_logits = self.frame_head(cells)
        heatmap = cell_logits.amax(1)
        log_share = regions.clamp_min(1e-30).log()
        focused = self.focus * cell_logits.flatten(2)[:, None] + log_share[:, :, None]
        attention = (self.focus * heatmap.flatten(1)[:, None] + log_share).softmax(2)
        embeddings = self.norm(attention @ cells.flatten(2).transpose(1, 2))
        logits = self._with_neighbours(focused.logsumexp(3) / self.focus).flatten(1)
        area = heatmap if self.area_head is None else self.area_head(cells)[:, 0]
        return FrameOutput(logits, embeddings, heatmap, area)

    def read_video(self, embeddings: Tensor, positions: Tensor) -> VideoOutput:
        """Run the temporal Transformer (Eq. 6), region by region.

        `embeddings` is videos × frames × regions × width, and `positions` gives each frame's stage,
        or its place in the window.
        """
        videos, _, regions, _ = embeddings.shape
        placed = embeddings + sinusoids(positions, self.width)[:, :, None]
        sequences = placed.transpose(1, 2).flatten(0, 1)
        sequences = torch.cat([self.token.expand(sequences.shape[0], 1, -1), sequences], 1)
        logits = self.video_head(self.transformer(sequences))
        logits = logits.unflatten(0, (videos, regions)).transpose(1, 2).flatten(2)
        return VideoOutput(logits[:, 0], logits[:, 1:])

    def _with_neighbours(self, logits: Tensor) -> Tensor:
        """Raise a sector's logit if a lesion lies in the next one, or anywhere in the picture."""
        if logits.shape[1] == 1:
            return logits
        beside = (logits.roll(1, 1) + logits.roll(-1, 1)) / 2
        near, far = (4 * self.spill).sigmoid()
        spilled: Tensor = logits + near * beside + far * logits.mean(1, keepdim=True)
        return spilled


class Ensemble(nn.Module):
    """Serves learners that were trained on different patients as one."""

    def __init__(self, members: Sequence[Learner]) -> None:
        super().__init__()
        self.members, self._registered = members, nn.ModuleList(members)
        self.width = sum(member.width for member in members)

    def read_frames(self, tokens: Tensor, regions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the mean logits, all members' embeddings side by side, and the mean area."""
        outputs = [member.read_frames(tokens, regions) for member in self.members]
        logits, embeddings, _, areas = zip(*outputs, strict=True)
        return torch.stack(logits).mean(0), torch.cat(embeddings, 2), torch.stack(areas).mean(0)

    def read_video(self, embeddings: Tensor, positions: Tensor) -> VideoOutput:
        shares = zip(self.members, embeddings.chunk(len(self.members), 3), strict=True)
        outputs = [member.read_video(own, positions) for member, own in shares]
        return VideoOutput(*(torch.stack(part).mean(0) for part in zip(*outputs, strict=True)))


def dual_logits(video: Tensor, observed: Tensor, benign: Tensor) -> Tensor:
    """Return the dual prediction of Eq. 12, before its sigmoid.

    The counterfactual is always the benign one. The paper trains with the one opposite to the true
    state, which lets the label choose the input.
    """
    return video + observed - benign
