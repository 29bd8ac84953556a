"""Finds the cervical os, about which clock hours are measured."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scopewise_models.adapter import Adapter, AdapterConfig

SPREAD = 0.04
"""The target heatmap has this standard deviation, as a share of the picture's side."""
REACH = 0.15
"""Only cells this near the hottest one count, so that two candidates don't meet halfway."""


class OsFinder(nn.Module):
    """Locates the os by a soft argmax over a heatmap."""

    places: Tensor

    def __init__(self, channels: int, grid: int, config: AdapterConfig) -> None:
        super().__init__()
        self.heat = nn.Sequential(Adapter(channels, config), nn.Conv2d(config.width, 1, 1))
        axis = (torch.arange(grid) + 0.5) / grid
        self.register_buffer("places", torch.cartesian_prod(axis, axis).flip(1), persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """Return the os as x and y, in shares of the picture."""
        return self._locate(self.heat(tokens).flatten(1))

    def loss(self, tokens: Tensor, centres: Tensor) -> Tensor:
        heat = self.heat(tokens).flatten(1)
        target = (-self._squared_distances(centres) / (2 * SPREAD**2)).softmax(1)
        miss = F.smooth_l1_loss(self._locate(heat) / SPREAD, centres / SPREAD, beta=0.25)
        return F.cross_entropy(heat, target) + miss

    def _locate(self, heat: Tensor) -> Tensor:
        far = self._squared_distances(self.places[heat.argmax(1)]) > REACH**2
        return heat.masked_fill(far, -1e4).softmax(1) @ self.places

    def _squared_distances(self, points: Tensor) -> Tensor:
        return (self.places - points[:, None]).square().sum(2)
