"""The diffusion maths, against closed forms."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from scopewise_inference.ddim import steps_of
from scopewise_models.diffusion import BETA_END, BETA_START, TRAIN_STEPS, Diffusion
from scopewise_schemas.manifest import Schedule

BETA = np.linspace(1e-4, 0.02, 1000)
ALPHA_BAR = np.concatenate([[1], np.cumprod(1 - BETA)])
steps = st.integers(1, TRAIN_STEPS)
values = st.floats(-3, 3)


def one(value):
    return torch.tensor([[float(value)]])


def test_the_last_step_is_all_but_pure_noise():
    signal, spread = Diffusion().scales(torch.tensor([TRAIN_STEPS]), one(0))
    assert signal.item() == pytest.approx(1 / 157.4, rel=1e-3)
    assert spread.item() == pytest.approx(1, abs=1e-4)


@given(st.integers(2, TRAIN_STEPS), values, values, st.floats(0, 1))
def test_the_label_posterior_has_the_moments_that_bayes_rule_gives(step, y_0, y_t, z):
    # The prior is MetaDiff's Eq. 7 at t − 1, and the likelihood its Eq. 6, both with z in them.
    before, beta = ALPHA_BAR[step - 1], BETA[step - 1]
    prior_mean, prior_variance = before**0.5 * y_0 + (1 - before**0.5) * z, 1 - before
    slope = (1 - beta) ** 0.5
    variance = 1 / (1 / prior_variance + slope**2 / beta)
    mean = variance * (prior_mean / prior_variance + slope * (y_t - (1 - slope) * z) / beta)

    posterior = Diffusion().posterior(one(y_0 - z), one(y_t - z), torch.tensor([step]))

    assert posterior.mean.item() + z == pytest.approx(mean, abs=3e-3)
    assert posterior.variance.item() == pytest.approx(variance, rel=3e-3)


@given(steps, values, values)
def test_both_targets_give_back_the_clean_signal(step, clean, noise):
    diffusion, step, x, noise = Diffusion(), torch.tensor([step]), one(clean), one(noise)
    noisy, velocity = diffusion.add_noise(x, noise, step), diffusion.velocity(x, noise, step)
    assert diffusion.clean_from_noise(noisy, noise, step).item() == pytest.approx(clean, abs=1e-3)
    recovered = diffusion.clean_from_velocity(noisy, velocity, step)
    assert recovered.item() == pytest.approx(clean, abs=1e-5)


def torch_ddim(estimate, noise, count):
    def wrapped(noisy, step):
        return torch.from_numpy(estimate(noisy.numpy(), step.numpy()))

    return Diffusion().ddim(wrapped, torch.from_numpy(noise), count)[-1].numpy()


def served_ddim(estimate, noise, count):
    schedule = Schedule(
        train_steps=TRAIN_STEPS, beta_start=BETA_START, beta_end=BETA_END, steps=1, samples=1
    )
    for step in steps_of(schedule, count):
        clean = estimate(noise, step["step"])
        noise = step["noisy_share"] * noise + step["clean_share"] * clean
    return clean


@pytest.mark.parametrize("ddim", [torch_ddim, served_ddim])
@pytest.mark.parametrize("count", [1, 10, 100, 500])
def test_ddim_with_the_exact_denoiser_of_a_gaussian(ddim, count):
    mean, deviation = 0.7, 0.5

    def exact(noisy, step):
        alpha_bar = ALPHA_BAR[step][:, None]
        gain = alpha_bar**0.5 * deviation**2 / (alpha_bar * deviation**2 + 1 - alpha_bar)
        return (mean + gain * (noisy - alpha_bar**0.5 * mean)).astype(np.float32)

    # Each step scales the standardised signal by the cosine of the angle that it spans.
    alpha_bar = ALPHA_BAR[TRAIN_STEPS :: -TRAIN_STEPS // count]
    angles = np.arctan2((1 - alpha_bar) ** 0.5, alpha_bar**0.5 * deviation)
    shrinkage = np.cos(np.diff(angles)).prod()
    noise = np.linspace(-2, 2, 9, dtype=np.float32)[:, None]
    start = ALPHA_BAR[-1]
    standardised = (noise - start**0.5 * mean) / (start * deviation**2 + 1 - start) ** 0.5

    sample = ddim(exact, noise, count)

    np.testing.assert_allclose(sample, mean + deviation * shrinkage * standardised, atol=1e-3)
    assert count < 500 or shrinkage > 0.99
