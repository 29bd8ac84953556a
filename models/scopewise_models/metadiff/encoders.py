"""Frame encoders: one frame's tokens → one vector for the LSTM."""

import torch
from torch import Tensor, nn

from scopewise_models.adapter import Adapter, AdapterConfig, Projection

CLOCK_SIGNALS = 3
DISSENT = 0.5
"""How much of a probe's difference from the committee's mean it keeps. The LSTM has learned to
discount a lone probe's errors already, so keeping all of it would count them twice."""


class SummaryEncoder(nn.Module):
    """The paper's: the trunk's own summary of the picture, for a trunk that is being tuned."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.width = channels
        self.norm = nn.LayerNorm(channels)

    def forward(self, tokens: Tensor) -> Tensor:
        embedding: Tensor = self.norm(tokens[:, 0])
        return embedding


class PooledEncoder(nn.Module):
    """An adapter, pooled over the picture. It is trained together with the LSTM."""

    def __init__(self, channels: int, config: AdapterConfig) -> None:
        super().__init__()
        self.adapter = Adapter(channels, config)
        self.width = 2 * config.width
        self.norm = nn.LayerNorm(self.width)

    def forward(self, tokens: Tensor) -> Tensor:
        cells = self.adapter(tokens).flatten(2)
        embedding: Tensor = self.norm(torch.cat([cells.mean(2), cells.amax(2)], 1))
        return embedding


class Probe(nn.Module):
    """Classifies a single frame by what shows anywhere in it, such as a clip or a bag."""

    def __init__(self, channels: int, phases: int, config: AdapterConfig) -> None:
        super().__init__()
        self.project = Projection(channels, config)
        self.head = nn.Linear(config.width, phases)

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.head(self.project(tokens)[:, 1:].amax(1))
        return logits


class ProbeEncoder(nn.Module):
    """Probes that were fitted on different patients. Each one's probabilities and the time are
    all that an LSTM sees, since with few patients it would learn to recognise richer features."""

    def __init__(self, channels: int, phases: int, config: AdapterConfig, members: int) -> None:
        super().__init__()
        self.width = phases + CLOCK_SIGNALS
        self.probes = nn.ModuleList(Probe(channels, phases, config) for _ in range(members))

    def forward(self, tokens: Tensor, clock: Tensor) -> Tensor:
        """One frame → a row for each probe."""
        logits = torch.cat([probe(tokens) for probe in self.probes])
        logits = logits.mean(0) + DISSENT * (logits - logits.mean(0))
        return self.embed(logits, clock.expand(len(self.probes), -1))

    @staticmethod
    def embed(logits: Tensor, clock: Tensor) -> Tensor:
        """The root keeps the runners-up visible, without the outliers of a logarithm."""
        return torch.cat([4 * (logits.log_softmax(1) / 2).exp() - 1, clock], 1)
