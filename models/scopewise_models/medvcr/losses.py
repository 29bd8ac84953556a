"""The three clinical rules and the diagnostic losses (MedVCR §3.4)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

TOP_SNIPPETS = 3


@dataclass(frozen=True)
class RuleConfig:
    """Holds the weight of each rule, and the margin of the third."""

    temporal: float = 1.0
    separability: float = 1.0
    alignment: float = 1.0
    margin: float = 0.2

    @property
    def apply(self) -> bool:
        return any((self.temporal, self.separability, self.alignment))


def temporal_consistency(observed: Tensor, earlier: Tensor) -> Tensor:
    """Draw a frame's embedding towards an earlier one's (rule 1, Eq. 14)."""
    return (1 - F.cosine_similarity(observed, earlier)).mean()


def separability(observed: Tensor, earlier: Tensor, opposite: Tensor) -> Tensor:
    """Push a frame's embedding away from the opposite counterfactual's (rule 2, Eq. 15).

    The sign is reversed: as printed, it would undo the other two rules.
    """
    return (F.cosine_similarity(observed, opposite) - F.cosine_similarity(observed, earlier)).mean()


def alignment(observed: Tensor, matching: Tensor, opposite: Tensor, margin: float) -> Tensor:
    """Keep a frame nearer to its matching counterfactual than to the other (rule 3, Eq. 16)."""
    gap = F.cosine_similarity(observed, opposite) - F.cosine_similarity(observed, matching)
    return F.relu(margin + gap).mean()


def rule_loss(
    observed: Tensor, earlier: Tensor, matching: Tensor, opposite: Tensor, config: RuleConfig
) -> Tensor:
    """Sum the weighted rules.

    `matching` and `opposite` embed the counterfactuals of the true state and of the other.
    """
    return (
        config.temporal * temporal_consistency(observed, earlier)
        + config.separability * separability(observed, earlier, opposite)
        + config.alignment * alignment(observed, matching, opposite, config.margin)
    )


def weak_loss(snippet_logits: Tensor, has_lesion: Tensor, count: int = TOP_SNIPPETS) -> Tensor:
    """Return Eq. 17 for one video with one label, on the mean of its highest snippet scores."""
    top = snippet_logits.topk(min(count, len(snippet_logits))).values
    # log mean σ(±x), which stays exact where the sigmoid saturates.
    signed = torch.where(has_lesion, top, -top)
    return top.new_tensor(len(top)).log() - F.logsigmoid(signed).logsumexp(0)
