import math

import pytest
import torch

from scopewise_models.acetowhite import AcetowhiteMapper, hour_loss
from scopewise_models.adapter import AdapterConfig
from scopewise_models.masses import MassMaps, MassTargets, breast_logit, mass_losses

MASS = [2.5 / 8, 5.5 / 8, 2 / 8, 1 / 8]
"""Its centre is that of the cell in row 5 and column 2."""


def losses_and_gradients(ellipse, is_marked, level=0.0):
    maps = MassMaps(*(torch.full((1, n, 8, 8), level, requires_grad=True) for n in (1, 4, 1)))
    ellipses = torch.tensor([[ellipse, [0.0] * 4]])
    losses = mass_losses(maps, MassTargets(ellipses, torch.tensor([is_marked]), torch.ones(1)))
    sum(losses.values()).backward()
    return losses, MassMaps(*(one.grad[0] for one in maps))


@pytest.mark.parametrize("level", [-200.0, 0.0, 200.0])
@pytest.mark.parametrize(
    ("ellipse", "is_marked", "taught"),
    [
        (MASS, True, {"mass", "box", "malignancy"}),
        ([0.0] * 4, True, {"mass"}),
        ([9.0, 9.0, 0.1, 0.1], True, {"mass"}),
        ([0.0] * 4, False, {"breast"}),
    ],
    ids=["a mass", "no mass", "a mass out of view", "only a label"],
)
def test_each_kind_of_label_teaches_its_own_losses_and_none_is_nan(
    ellipse, is_marked, taught, level
):
    losses, gradients = losses_and_gradients(ellipse, is_marked, level)

    assert all(one.isfinite().all() for one in (*losses.values(), *gradients))
    if not level:
        assert {name for name, value in losses.items() if value > 0} == taught


def test_a_mass_raises_its_own_cell_and_lowers_those_far_from_it():
    _, gradients = losses_and_gradients(MASS, True)

    assert divmod(int(gradients.mass.argmin()), 8) == (5, 2)
    assert gradients.mass[0, 0, 7] > 0
    # The cell to the right points left, and the one above points down.
    assert gradients.box[0, 5, 3] > 0 > gradients.box[1, 4, 2]


def test_a_breast_is_as_malignant_as_its_likeliest_malignant_mass():
    mass, malignancy = torch.tensor([[0.9, 0.5], [0.1, 0.8]]).logit().view(2, 1, 1, 1, 2)

    assert breast_logit(mass, malignancy).sigmoid().item() == pytest.approx(0.4)


def test_an_hour_out_of_view_teaches_nothing():
    logits, sectors = torch.zeros(2, 1, 8, 8, requires_grad=True), torch.zeros(2, 1, 8, 8)
    sectors[0, :, :, 4:] = 3

    loss = hour_loss(logits, sectors, torch.ones(2, 12, dtype=torch.bool))
    loss.backward()

    assert loss.item() == pytest.approx(math.log(2) / 24)
    assert logits.grad[sectors == 3].sum() < 0
    assert not logits.grad[sectors == 0].any()


def test_an_area_teaches_only_where_it_is_known_and_not_dark():
    mapper = AcetowhiteMapper(4, AdapterConfig(width=8), (172, 112, 118))
    logits, pictures = torch.zeros(2, 1, 8, 8, requires_grad=True), torch.full((2, 3, 32, 32), 0.6)
    pictures[..., :16] = 0

    mapper.area_loss(logits, pictures, torch.ones(2, 1, 8, 8), torch.tensor([1, 0])).backward()

    assert (logits.grad[0, ..., :4] > 0).all()
    assert (logits.grad[0, ..., 4:] < 0).all()
    assert not logits.grad[1].any()
