"""A head that finds masses in a mammogram, sizes them and grades them (after CenterNet).

Whether there is a mass and whether it is malignant are learned apart. Every cell of every film
teaches the first, and only the cells of a mass the second.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scopewise_models.backbones import feature_map

PRIOR_LOGIT = -4
"""Nearly no cell is a mass's centre. Starting so keeps the first steps from being spent on that."""
BOX_WEIGHT = 0.5


class MassMaps(NamedTuple):
    """Holds the head's answers, each as pictures × channels × rows × columns."""

    mass: Tensor
    """It is the logit that a cell lies at the centre of a mass."""
    box: Tensor
    """It is the way to that centre, as x and y, and the logs of the two radii, all in cells."""
    malignancy: Tensor
    """It is the logit that the mass is malignant, if there is one."""


class MassHead(nn.Module):
    """Reads a pyramid's tokens as `MassMaps`."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.find, self.grade = _branch(channels, 5), _branch(channels, 1)

    def forward(self, tokens: Tensor) -> MassMaps:
        cells = feature_map(tokens)
        found = self.find(cells)
        return MassMaps(found[:, :1] + PRIOR_LOGIT, found[:, 1:], self.grade(cells))


def _branch(channels: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, channels, 3, padding=1), nn.ReLU(), nn.Conv2d(channels, outputs, 1)
    )


class MassTargets(NamedTuple):
    """Holds what is known of each picture in a batch."""

    ellipses: Tensor
    """Pictures × masses hold x, y and two radii, as shares of a side. Padding has no radius."""
    is_marked: Tensor
    """Where it is true, there is no other mass. Elsewhere only the whole breast has a label."""
    malignancy: Tensor
    """It is in 0…1, for each picture."""


def mass_losses(maps: MassMaps, targets: MassTargets) -> dict[str, Tensor]:
    """Return the losses that each picture's kind of label allows."""
    mass, box, malignancy = (one.float() for one in maps)
    grid, marked = mass.shape[2], targets.is_marked
    centres, radii = (grid * targets.ellipses).split(2, 2)
    axis = torch.arange(grid, device=mass.device) + 0.5
    # These are pictures × masses × x and y × rows × columns.
    ways = centres[..., None, None] - torch.stack(torch.meshgrid(axis, axis, indexing="xy"))
    distances = (ways / radii.clamp_min(1.2)[..., None, None]).square().sum(2)
    distances = distances.masked_fill(radii[..., :1, None] == 0, 1e4)
    # Each mass counts once, however large. One that the picture's edge cuts off counts less.
    weights = (-3 * distances).exp()
    weights = weights / weights.sum((2, 3), keepdim=True).clamp_min(1)

    def at_masses(errors: Tensor) -> Tensor:
        return torch.sum(weights * errors) / len(mass)

    away = (1 - (-distances.amin(1, keepdim=True)).exp()) ** 4
    false_marks = away * mass.sigmoid().square() * F.softplus(mass)
    sizes = radii.clamp_min(0.1).log()[..., None, None].expand_as(ways)
    wanted = torch.cat([ways, sizes], 2)
    truth = targets.malignancy[:, None, None, None].expand_as(malignancy)
    breast = breast_logit(mass, malignancy)
    by_breast = F.binary_cross_entropy_with_logits(breast, targets.malignancy, reduction="none")
    return {
        "mass": at_masses(F.softplus(-mass)) + false_marks[marked].sum() / len(mass),
        "box": BOX_WEIGHT * at_masses((box[:, None] - wanted).abs().mean(2)),
        "malignancy": at_masses(
            F.binary_cross_entropy_with_logits(malignancy, truth, reduction="none")
        ),
        "breast": (by_breast * ~marked).mean(),
    }


def breast_logit(mass: Tensor, malignancy: Tensor) -> Tensor:
    """Return each picture's logit of a malignant mass, at the cell where that is likeliest."""
    both = (F.logsigmoid(mass) + F.logsigmoid(malignancy)).amax((1, 2, 3)).clamp_max(-1e-6)
    return both - (-both.expm1()).log()
