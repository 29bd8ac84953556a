"""Small networks on a frozen backbone: one finds the cervix, and one maps its acetowhite tissue."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scopewise_models.adapter import Adapter, AdapterConfig
from scopewise_models.medvcr.os_finder import OsFinder

HOURS = 12
FINE_CHANNELS = 16
AREA_WEIGHT, POSITIVE_WEIGHT = 4, 1.5
TOP_SHARE = 0.013
"""An hour's loss is that of its sector's highest cells, which take this share of the map."""
OUTSIDE = -20
DARKEST, DARK = -0.45, -0.2
"""Between these logs of green, against the cervix's median, tissue gives way to blood or the os."""


class CervixFinder(nn.Module):
    """Gives a map of logits for the cervix, and the os as x and y in shares of the picture."""

    def __init__(self, channels: int, grid: int, config: AdapterConfig) -> None:
        super().__init__()
        self.cervix = nn.Sequential(Adapter(channels, config), nn.Conv2d(config.width, 1, 1))
        self.os = OsFinder(channels, grid, config)

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        return self.cervix(tokens), self.os(tokens)

    def cervix_loss(self, tokens: Tensor, cervix: Tensor) -> Tensor:
        logits = self.cervix(tokens)
        return F.binary_cross_entropy_with_logits(
            logits, F.adaptive_avg_pool2d(cervix, logits.shape[2])
        )


class AcetowhiteMapper(nn.Module):
    """Gives logits at twice the tokens' resolution, where the picture's colours place the edges."""

    usual: Tensor

    def __init__(self, channels: int, config: AdapterConfig, usual: tuple[int, int, int]) -> None:
        """`usual` is the median colour that every cervix is given beforehand."""
        super().__init__()
        self.coarse = nn.Sequential(
            Adapter(channels, config), nn.Conv2d(config.width, FINE_CHANNELS, 1)
        )
        self.fine = nn.Conv2d(3, FINE_CHANNELS, 3, padding=1, padding_mode="replicate")
        self.head = nn.Conv2d(FINE_CHANNELS, 1, 3, padding=1, padding_mode="replicate")
        self.register_buffer("usual", torch.tensor(usual).view(3, 1, 1) / 255, persistent=False)

    def forward(self, tokens: Tensor, pictures: Tensor) -> Tensor:
        coarse = F.interpolate(self.coarse(tokens), scale_factor=2, mode="bilinear")
        red, green, blue = self._log_colours(pictures, coarse.shape[2]).split(1, 1)
        whiteness, blueness = (green - red).clamp(-0.5, 0.5), (blue - green).clamp(-0.3, 0.3)
        fine = self.fine(torch.cat([2 * red, 5 * whiteness, 10 * blueness], 1))
        logits: Tensor = self.head(F.silu(coarse + fine))
        return logits

    def area_loss(self, logits: Tensor, pictures: Tensor, area: Tensor, known: Tensor) -> Tensor:
        """Teach the filled outlines, less the os and the blood that a ring takes in."""
        green = self._log_colours(pictures, logits.shape[2])[:, 1:2]
        is_tissue = ((green - DARKEST) / (DARK - DARKEST)).clamp(0, 1)
        target = F.adaptive_avg_pool2d(area, logits.shape[2]) * is_tissue
        weight = logits.new_tensor(POSITIVE_WEIGHT)
        errors = F.binary_cross_entropy_with_logits(
            logits, target, pos_weight=weight, reduction="none"
        )
        return AREA_WEIGHT * (errors.mean((1, 2, 3)) * known).mean()

    def _log_colours(self, pictures: Tensor, side: int) -> Tensor:
        small = F.avg_pool2d(pictures, max(pictures.shape[2] // side, 1))
        if small.shape[2] != side:
            small = F.interpolate(small, side, mode="bilinear")
        return (small + 0.03).log() - (self.usual + 0.03).log()


def hour_loss(logits: Tensor, sectors: Tensor, hours: Tensor) -> Tensor:
    """Teach each hour that is in view. `sectors` holds each place's hour, and 0 off the cervix."""
    cells = F.interpolate(sectors.float(), logits.shape[2], mode="nearest-exact").flatten(2)
    inside = cells == torch.arange(1, HOURS + 1, device=cells.device)[:, None]
    count = max(round(TOP_SHARE * cells.shape[2]), 1)
    top = logits.flatten(2).expand_as(inside).masked_fill(~inside, OUTSIDE).topk(count).values
    counted = top > OUTSIDE
    pooled = (top * counted).sum(2) / counted.sum(2).clamp_min(1)
    errors = F.binary_cross_entropy_with_logits(pooled, hours.to(pooled), reduction="none")
    return (errors * counted.any(2)).mean()


class MapperEnsemble(nn.Module):
    """Averages its members' logits."""

    def __init__(self, members: list[AcetowhiteMapper]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, tokens: Tensor, pictures: Tensor) -> Tensor:
        return torch.stack([member(tokens, pictures) for member in self.members]).mean(0)
