import math

import pytest
import torch
from torch.nn import functional as F

from scopewise_models.adapter import AdapterConfig, Projection
from scopewise_models.medvcr import losses
from scopewise_models.medvcr.generator import Condition, Generator, GeneratorConfig, Health
from scopewise_models.medvcr.learner import Ensemble, Learner, LearnerConfig


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def at(degrees):
    angle = math.radians(degrees)
    return torch.tensor([[math.cos(angle), math.sin(angle)]], requires_grad=True)


def test_the_rules_have_their_closed_forms():
    assert losses.temporal_consistency(at(0), at(60)).item() == pytest.approx(0.5)
    assert losses.separability(at(0), at(60), at(180)).item() == pytest.approx(-1.5)
    assert losses.alignment(at(0), at(90), at(60), 0.2).item() == pytest.approx(0.7)
    assert losses.alignment(at(0), at(0), at(60), 0.2).item() == 0


@pytest.mark.parametrize(
    ("rule", "drawn_to", "pushed_from"),
    [
        ("temporal", "earlier", None),
        ("separability", "earlier", "opposite"),
        ("alignment", "matching", "opposite"),
    ],
)
def test_each_rule_pulls_in_its_direction(rule, drawn_to, pushed_from):
    observed, others = at(0), {"earlier": at(70), "matching": at(80), "opposite": at(-40)}
    only = losses.RuleConfig(**{"temporal": 0, "separability": 0, "alignment": 0, rule: 1})
    losses.rule_loss(observed, **others, config=only).backward()

    def closer(name):
        stepped = others[name] - 0.1 * others[name].grad
        return F.cosine_similarity(observed, stepped) > F.cosine_similarity(observed, others[name])

    assert closer(drawn_to)
    assert pushed_from is None or (others[pushed_from].grad.any() and not closer(pushed_from))


@pytest.mark.parametrize("label", [True, False])
def test_the_weak_loss_is_the_cross_entropy_of_the_top_three(label):
    logits = torch.tensor([-3.0, 2.0, 0.5, -1.0, 1.0])
    top = torch.tensor([2.0, 0.5, 1.0]).sigmoid().mean()
    expected = F.binary_cross_entropy(top, torch.tensor(float(label)))
    torch.testing.assert_close(losses.weak_loss(logits, torch.tensor(label)), expected)


def test_the_weak_loss_still_teaches_when_the_model_is_sure_and_wrong():
    logits = torch.full((2,), 50.0, requires_grad=True)
    losses.weak_loss(logits, torch.tensor(False)).backward()
    assert logits.grad.sum().item() == pytest.approx(1, rel=1e-4)


def test_turning_the_regions_turns_the_scores():
    learner = Learner(5, LearnerConfig(AdapterConfig(8, 1), heads=2)).eval()
    tokens, regions = torch.randn(3, 17, 5), torch.randn(3, 12, 16).softmax(2)

    def scores(regions):
        frames = learner.read_frames(tokens, regions)
        video = learner.read_video(frames.embeddings[None], torch.arange(3)[None])
        return torch.cat([frames.logits, video.overall, video.by_frame[0]])

    torch.testing.assert_close(scores(regions.roll(3, 1)), scores(regions).roll(3, 1))
    assert scores(regions).std(1).min() > 0


def test_an_ensemble_answers_with_the_mean_of_its_members():
    members = [Learner(5, LearnerConfig(AdapterConfig(8, 1), heads=2)).eval() for _ in range(3)]
    tokens, regions = torch.randn(2, 17, 5), torch.randn(2, 12, 16).softmax(2)

    def logits(reader):
        frame, embeddings, *_ = reader.read_frames(tokens, regions)
        return frame + reader.read_video(embeddings[None], torch.arange(2)[None]).by_frame[0]

    torch.testing.assert_close(logits(Ensemble(members)), sum(map(logits, members)) / 3)


def test_a_projection_standardises_and_centres_though_it_touches_only_its_weights():
    projection = Projection(5, AdapterConfig(8, standardise=True, centring=0.7)).eval()
    tokens = 3 + torch.randn(6, 17, 5) * torch.arange(1, 6)
    projection.measure(tokens)

    cells = tokens[:, 1:]
    standard = (cells - cells.mean((0, 1))) / cells.std((0, 1))
    expected = projection.linear(standard - 0.7 * standard.mean(1, keepdim=True))
    torch.testing.assert_close(projection(tokens)[:, 1:], expected, atol=1e-5, rtol=0)


def condition(reference, mask, health):
    return Condition(reference, mask, health, torch.zeros_like(health))


def test_a_redraw_keeps_the_surroundings_and_cannot_see_into_the_mask():
    generator = Generator(GeneratorConfig(16, (8, 8), reference_blur=4))
    reference, mask = torch.rand(1, 3, 16, 16), torch.zeros(1, 1, 16, 16)
    mask[..., 4:10, 4:10] = 1
    noise, benign = torch.randn_like(reference), torch.tensor([Health.BENIGN])

    drawn, other = (
        generator.sample(noise, condition(picture, mask, benign), 3)
        for picture in (reference, reference - mask)
    )

    assert torch.equal(drawn * (1 - mask), reference * (1 - mask))
    assert torch.equal(drawn, other)


@pytest.mark.parametrize("target", ["velocity", "noise"])
def test_the_generator_learns_to_draw_the_state_that_it_is_given(target):
    generator = Generator(GeneratorConfig(4, (16,), target=target, reference_blur=4))
    health = torch.tensor([Health.BENIGN, Health.MALIGNANT] * 32)
    clean = (health - 0.5)[:, None, None, None].expand(-1, 3, 4, 4)
    given = condition(torch.zeros_like(clean), torch.ones(64, 1, 4, 4), health)
    optimiser = torch.optim.Adam(generator.parameters(), 0.01)
    for _ in range(300):
        optimiser.zero_grad()
        generator.loss(clean, given).backward()
        optimiser.step()

    drawn = generator.sample(torch.randn_like(clean), given, 20)

    assert drawn[1::2].mean() - drawn[::2].mean() > 0.4
