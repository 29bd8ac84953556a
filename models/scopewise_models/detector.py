"""A lesion detector: any timm encoder, a light feature pyramid, and heads for where and whether.

Whether there is a lesion is another question than where it ends. A mask head trained on outlined
pictures outlines something in most clean ones too, so a presence head answers that on its own.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scopewise_models.backbones import Colours, PretrainedBackbone, feature_map

SCALES = 3
"""The pyramid joins this many of the encoder's scales, the coarsest ones."""
PRESENCE_WEIGHT = 0.5
LEAST_COVER = 0.3
"""A cell lies in a lesion if one of its 4 × 4 parts has this share of it."""
PICTURES_PER_COMPONENT = 4
LEAST_VARIANCE = 0.01


def _conv(inputs: int, outputs: int, kernel: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class FeaturePyramid(nn.Module):
    """Merges an encoder's maps, from coarse to fine, into one map (Lin et al. 2017)."""

    projection: Tensor

    def __init__(self, encoder: nn.Module, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.encoder, self._channels = encoder, list(channels[-SCALES:])
        self.laterals = nn.ModuleList(_conv(inputs, width, 1) for inputs in self._channels)
        self.merges = nn.ModuleList(_conv(width, width, 3) for _ in self._channels)
        inputs = sum(self._channels[:-1])
        self.register_buffer("projection", torch.randn(inputs, width) / inputs**0.5)

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """Return the merged map, and a summary for the out-of-distribution detector.

        The summary is a projection of the finer maps' means. The merged map would not do, since
        training strips it of all that says nothing about lesions.
        """
        maps = self._maps(pictures)
        merged = self.merges[-1](self.laterals[-1](maps[-1]))
        for scale in reversed(range(len(maps) - 1)):
            coarser = F.interpolate(merged, maps[scale].shape[2:], mode="bilinear")
            merged = self.merges[scale](self.laterals[scale](maps[scale]) + coarser)
        return merged, _finer_means(maps) @ self.projection

    @torch.no_grad()
    def finer_means(self, pictures: Tensor) -> Tensor:
        return _finer_means(self._maps(pictures))

    @torch.no_grad()
    def fit_projection(self, means: Tensor) -> None:
        """Project on the pictures' whitened principal components, if there are enough pictures.

        A random projection mostly repeats the few strongest, which don't tell organs apart.
        """
        means = means.double()
        inputs, width = self.projection.shape
        if inputs >= width and len(means) >= PICTURES_PER_COMPONENT * width:
            spread = means.std(0).clamp(min=1e-4)
            variances, axes = torch.linalg.eigh((means / spread).T.cov())
            whitening = axes / (variances + LEAST_VARIANCE).sqrt() / spread[:, None]
            self.projection.copy_(whitening[:, -width:])

    def _maps(self, pictures: Tensor) -> list[Tensor]:
        return [
            one if one.shape[1] == channels else one.permute(0, 3, 1, 2)
            for one, channels in zip(self.encoder(pictures)[-SCALES:], self._channels, strict=True)
        ]


def _finer_means(maps: list[Tensor]) -> Tensor:
    return torch.cat([one.mean((2, 3)) for one in maps[:-1]], 1)


class PyramidBackbone(PretrainedBackbone):
    """Gives a feature pyramid's merged map as tokens. Its last stage is the finest merge."""

    def __init__(self, pyramid: FeaturePyramid, size: int, colours: Colours) -> None:
        super().__init__(pyramid, size, "merges.0", colours)

    def forward(self, pictures: Tensor) -> Tensor:
        cells, summary = self.network(self._standardised(pictures))
        return torch.cat([summary[:, None], cells.flatten(2).mT], 1)

    def fit_summary(self, batches: Iterable[Tensor]) -> Tensor:
        """Fit the first token to batches of training pictures, and return it for each of them.

        No other token changes.
        """
        pyramid = self.network
        assert isinstance(pyramid, FeaturePyramid)
        means = torch.cat([pyramid.finer_means(self._standardised(batch)) for batch in batches])
        pyramid.fit_projection(means)
        return means @ pyramid.projection


class LesionMaps(NamedTuple):
    """Holds two maps of logits, each as pictures × 1 × rows × columns."""

    mask: Tensor
    """It says where lesions end, at twice the resolution of the feature map."""
    presence: Tensor
    """It says whether there is one, at half that resolution. Its peak is the frame's logit."""


class LesionHead(nn.Module):
    """Reads a pyramid's tokens as `LesionMaps`."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mask = nn.Sequential(nn.Conv2d(channels, 4, 3, padding=1), nn.PixelShuffle(2))
        self.presence = nn.Sequential(
            nn.AvgPool2d(2), _conv(channels, channels, 3), nn.Conv2d(channels, 1, 1)
        )

    def forward(self, tokens: Tensor) -> LesionMaps:
        cells = feature_map(tokens)
        return LesionMaps(self.mask(cells), self.presence(cells))


class LesionTargets(NamedTuple):
    """Holds what is known of each picture in a batch."""

    area: Tensor
    """Pictures × 1 × rows × columns, in 0…1, cover the lesions or their boxes."""
    has_area: Tensor
    """Where it is true, no lesion lies outside the area. A clean picture has an empty one."""
    is_box: Tensor
    """Where it is true, the lesions don't fill the area."""
    bag: Tensor
    """Pictures that share a number share a label, which says that one of them shows a lesion."""
    has_lesion: Tensor


def detection_losses(maps: LesionMaps, targets: LesionTargets) -> dict[str, Tensor]:
    """Return the losses that each picture's kind of label allows: mask, box, frame or video."""
    half = F.avg_pool2d(targets.area, 2)
    mask = F.interpolate(maps.mask.float(), half.shape[2:], mode="bilinear")
    presence, outlined = maps.presence.float(), targets.has_area & ~targets.is_box
    overlap = (2 * (mask.sigmoid() * half).sum((1, 2, 3)) + 1) / (
        (mask.sigmoid() + half).sum((1, 2, 3)) + 1
    )
    cover = F.adaptive_avg_pool2d(targets.area, presence.shape[2])
    return {
        "mask": _area_loss(mask, half, targets),
        "dice": _mean(1 - overlap, outlined & targets.has_lesion),
        "box": _mean(_projection_loss(mask, half), targets.is_box & targets.has_lesion),
        "cells": _area_loss(presence, cover, targets),
        "presence": PRESENCE_WEIGHT * _presence_loss(presence, targets),
    }


def _area_loss(logits: Tensor, area: Tensor, targets: LesionTargets) -> Tensor:
    errors = F.binary_cross_entropy_with_logits(logits, area, reduction="none")
    unknown = targets.is_box[:, None, None, None] & (area > 0)
    return _mean(errors.masked_fill(unknown, 0).mean((1, 2, 3)), targets.has_area)


def _projection_loss(logits: Tensor, boxes: Tensor) -> Tensor:
    """Make each row and column of a box cross its lesion (Tian et al. 2021, BoxInst)."""
    errors = [
        F.binary_cross_entropy_with_logits(logits.amax(axis), boxes.amax(axis), reduction="none")
        for axis in (2, 3)
    ]
    return torch.cat(errors, 2).mean((1, 2))


def _presence_loss(presence: Tensor, targets: LesionTargets) -> Tensor:
    """Raise the peak inside each lesion, and lower the highest cell away from any.

    That highest cell is the picture's hardest negative. Pictures with a lesion give one too, so
    that a sharp, well-lit picture is no sign of a lesion.
    """
    parts = F.adaptive_avg_pool2d(targets.area, 4 * presence.shape[2])
    parts = parts / parts.amax((2, 3), keepdim=True).clamp_min(1e-6)
    inside = (F.max_pool2d(parts, 4) >= LEAST_COVER) | ~targets.has_area[:, None, None, None]
    near = F.max_pool2d(inside.float(), 3, stride=1, padding=1) > 0
    peaks = presence.masked_fill(~inside, -1e4).amax((1, 2, 3))
    same_bag = targets.bag[:, None] == targets.bag
    bag_peaks = peaks.expand(len(peaks), -1).masked_fill(~same_bag, -1e4).amax(1)
    hardest = presence.masked_fill(near, -1e4).amax((1, 2, 3))
    found = (F.softplus(-bag_peaks) * targets.has_lesion / same_bag.sum(1)).mean()
    weights = torch.where(targets.has_lesion, 0.5, 1) * targets.has_area
    return found + (F.softplus(hardest) * weights).mean()


def _mean(values: Tensor, chosen: Tensor) -> Tensor:
    return (values * chosen).sum() / chosen.sum().clamp_min(1)
