import pytest
import torch
from torch import nn

from scopewise_models.adapter import AdapterConfig
from scopewise_models.metadiff.denoiser import DenoiserConfig, LabelDenoiser
from scopewise_models.metadiff.meta import WeightNet, look_ahead_loss
from scopewise_models.metadiff.network import (
    UNLABELLED,
    MetaDiff,
    MetaDiffConfig,
    PooledEncoder,
    ProbeEncoder,
    Window,
)

PHASES, CHANNELS, TOKENS = 3, 5, 17
CONFIG = MetaDiffConfig(6, 2, DenoiserConfig(width=8))


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def model():
    encoder = PooledEncoder(CHANNELS, AdapterConfig(4, 1))
    return MetaDiff(encoder, encoder.width, PHASES, CONFIG).double()


def window(model, operations=2, frames=5):
    inputs = torch.randn(operations, frames, TOKENS, CHANNELS, dtype=torch.float64)
    return Window(inputs, torch.randint(PHASES, inputs.shape[:2]), model.blank_memory(operations))


def test_no_later_frame_changes_an_earlier_one_even_in_training(model):
    inputs, _, memory = window(model)
    changed = torch.cat([inputs[:, :3], 9 * torch.randn_like(inputs[:, 3:])], 1)
    before, after = (model.train().classify(x, memory)[0] for x in (inputs, changed))
    assert torch.equal(before[:, :3], after[:, :3])
    assert not torch.allclose(before[:, 3:], after[:, 3:])


def test_frame_by_frame_equals_a_whole_window(model):
    inputs, _, memory = window(model)
    logits, last_memory = model.classify(inputs, memory)
    for frame in range(inputs.shape[1]):
        probabilities, memory = model.step(model.encoder(inputs[:, frame]), memory)
        torch.testing.assert_close(probabilities, logits[:, frame].softmax(1))
    torch.testing.assert_close(memory, last_memory)


def test_each_probe_answers_alone_and_wherever_in_the_picture_a_thing_shows():
    encoder = ProbeEncoder(CHANNELS, PHASES, AdapterConfig(4, 0), members=3).eval()
    tokens, clock = torch.randn(1, TOKENS, CHANNELS), torch.rand(1, 3)
    moved = torch.cat([tokens[:, :1], tokens[:, 1:].flip(1)], 1)

    rows = encoder(tokens, clock)

    assert rows.shape == (3, encoder.width)
    assert len(rows.unique(dim=0)) == 3
    torch.testing.assert_close(encoder(moved, clock), rows)


def test_unlabelled_frames_have_no_loss(model):
    batch = window(model)
    batch.labels[0] = UNLABELLED
    assert len(model(batch)[0]) == batch.labels.shape[1]


def test_the_meta_gradient_matches_finite_differences(model):
    weight_net, train, meta = WeightNet(7).double(), window(model), window(model)

    # The net's input is a constant to it, so a fixed seed is all that the two sides need share.
    def loss():
        torch.manual_seed(1)
        losses, _ = model(train, second_order=True)
        return look_ahead_loss(model, weight_net, losses, meta, step_size=0.5)

    gradients = torch.autograd.grad(loss(), list(weight_net.parameters()))

    for parameter, gradient in zip(weight_net.parameters(), gradients, strict=True):
        direction, epsilon = torch.randn_like(parameter), 1e-6
        parameter.data += epsilon * direction
        above = loss().item()
        parameter.data -= 2 * epsilon * direction
        below = loss().item()
        parameter.data += epsilon * direction
        slope = (gradient * direction).sum().item()
        assert abs(slope) > 1e-6
        assert (above - below) / (2 * epsilon) == pytest.approx(slope, rel=1e-4)


def test_a_balanced_meta_set_raises_the_weight_of_a_rare_phase():
    model, weight_net = MetaDiff(nn.Identity(), 1, 2, CONFIG), WeightNet()
    model.classifier.bias.data = torch.tensor([2.0, -2.0])

    def frames(labels):
        labels = torch.tensor(labels)[:, None]
        return Window(labels[..., None].float(), labels, model.blank_memory(len(labels)))

    skewed, balanced = frames([0] * 30 + [1] * 2), frames([0, 1] * 8)
    optimiser = torch.optim.Adam(weight_net.parameters(), 0.01)
    for _ in range(30):
        optimiser.zero_grad()
        losses, _ = model(skewed, second_order=True)
        look_ahead_loss(model, weight_net, losses, balanced, 0.1).backward()
        optimiser.step()

    weights = weight_net(model(skewed)[0])
    assert weights[30:].mean() > 2 * weights[:30].mean()


@pytest.mark.parametrize("target", ["label", "noise"])
def test_trajectories_end_on_each_phase_as_often_as_it_is_true(target):
    denoiser = LabelDenoiser(2, DenoiserConfig(32, target))
    guide = torch.tensor([0.5, 0.5])
    optimiser = torch.optim.Adam(denoiser.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 500)
    for _ in range(500):
        optimiser.zero_grad()
        denoiser.losses(guide.expand(256, 2), (torch.rand(256) < 0.8).long()).mean().backward()
        optimiser.step()
        schedule.step()

    ends = denoiser.sample(guide, torch.randn(2, 1000, 2), 100)[-1]

    assert ends.argmax(1).float().mean().item() == pytest.approx(0.8, abs=0.1)
