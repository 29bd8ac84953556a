"""The diffusion process that both models share (Ho et al. 2020; Song et al. 2021).

Steps count from 1 to T, and step 0 is the clean signal. `alpha_bar` is ∏(1 − β).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

TRAIN_STEPS = 1000
BETA_START = 1e-4
BETA_END = 0.02

Estimator = Callable[[Tensor, Tensor], Tensor]
"""An estimator maps noisy signals and their steps to estimates of the clean signals."""


class Posterior(NamedTuple):
    """Holds the moments of a Gaussian posterior."""

    mean: Tensor
    variance: Tensor


class Diffusion(nn.Module):
    """Holds a linear β schedule. It is a module only so that it follows its owner to a device."""

    alpha_bar: Tensor

    def __init__(self) -> None:
        super().__init__()
        beta = torch.linspace(BETA_START, BETA_END, TRAIN_STEPS, dtype=torch.float64)
        alpha_bar = torch.cat([beta.new_ones(1), torch.cumprod(1 - beta, 0)])
        self.register_buffer("alpha_bar", alpha_bar.float(), persistent=False)

    def random_steps(self, count: int) -> Tensor:
        return torch.randint(1, TRAIN_STEPS + 1, (count,), device=self.alpha_bar.device)

    def scales(self, step: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
        """Return √ᾱ and √(1 − ᾱ), shaped to multiply `like`."""
        alpha_bar = self.alpha_bar[step].reshape(-1, *[1] * (like.ndim - 1))
        return alpha_bar.sqrt(), (1 - alpha_bar).sqrt()

    def add_noise(self, clean: Tensor, noise: Tensor, step: Tensor) -> Tensor:
        """Apply the forward process (MedVCR Eq. 1)."""
        signal, spread = self.scales(step, clean)
        return signal * clean + spread * noise

    def velocity(self, clean: Tensor, noise: Tensor, step: Tensor) -> Tensor:
        signal, spread = self.scales(step, clean)
        return signal * noise - spread * clean

    def clean_from_noise(self, noisy: Tensor, noise: Tensor, step: Tensor) -> Tensor:
        signal, spread = self.scales(step, noisy)
        return (noisy - spread * noise) / signal

    def clean_from_velocity(self, noisy: Tensor, velocity: Tensor, step: Tensor) -> Tensor:
        signal, spread = self.scales(step, noisy)
        return signal * noisy - spread * velocity

    def posterior(self, clean: Tensor, noisy: Tensor, step: Tensor) -> Posterior:
        """Return q(x_{t−1} | x_t, x_0): MedVCR Eq. 3, and MetaDiff Eq. 8 for y − z."""
        now, before = (self.scales(t, noisy)[0] ** 2 for t in (step, step - 1))
        beta = 1 - now / before
        gamma_0 = beta * before.sqrt() / (1 - now)
        gamma_1 = (1 - before) * (1 - beta).sqrt() / (1 - now)
        return Posterior(gamma_0 * clean + gamma_1 * noisy, beta * (1 - before) / (1 - now))

    def ddim(self, estimate: Estimator, noise: Tensor, steps: int) -> Tensor:
        """Denoise deterministically, and return every step's estimate. The last is the sample."""
        times = [TRAIN_STEPS * left // steps for left in range(steps, -1, -1)]
        noisy, estimates = noise, []
        for index in range(steps):
            now, after = (
                torch.full((len(noise),), t, device=noise.device) for t in times[index : index + 2]
            )
            clean = estimate(noisy, now)
            signal, spread = self.scales(now, noisy)
            noisy = self.add_noise(clean, (noisy - signal * clean) / spread, after)
            estimates.append(clean)
        return torch.stack(estimates)


def sinusoids(position: Tensor, width: int) -> Tensor:
    """Embed steps or positions along a new last axis."""
    half = width // 2
    frequency = torch.exp(-math.log(10_000) * torch.arange(half, device=position.device) / half)
    angle = position[..., None].float() * frequency
    return torch.cat([angle.sin(), angle.cos()], -1)
