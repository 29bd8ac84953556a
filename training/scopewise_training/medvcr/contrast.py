"""Reads a table's frames and their counterfactuals with the learner, for any task."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scopewise_models.medvcr.generator import Generator, Health
from scopewise_models.medvcr.learner import FrameReading, Learner, dual_logits
from scopewise_models.medvcr.losses import rule_loss
from scopewise_training.fitting import Terms, fit
from scopewise_training.front import Front
from scopewise_training.job import Job
from scopewise_training.medvcr.generation import draw_counterfactuals, lenders
from scopewise_training.medvcr.settings import MedVCRSettings
from scopewise_training.medvcr.table import Table
from scopewise_training.run import of_member
from scopewise_training.shelf import Column

BENIGN_LOGIT = -2.5
"""The evidence that a benign counterfactual is taught to show, in every cell."""


@dataclass(frozen=True)
class Contrast:
    job: Job
    settings: MedVCRSettings
    front: Front
    learner: Learner
    table: Table
    counterfactuals: dict[Health, Column] | None = None
    lent: Tensor | None = None
    """Each row's place among the counterfactuals."""

    @classmethod
    def begin(cls, job: Job, front: Front, table: Table, outputs: int = 1) -> "Contrast":
        """A new learner, with no counterfactuals yet."""
        assert isinstance(job.settings, MedVCRSettings)
        return cls(job, job.settings, front, _new_learner(job, front, table, outputs, 0), table)

    def afresh(self, member: int) -> "Contrast":
        outputs = self.learner.frame_head.out_channels
        return replace(
            self, learner=_new_learner(self.job, self.front, self.table, outputs, member)
        )

    def drawn_by(self, generator: Generator) -> "Contrast":
        """The prediction needs only benign counterfactuals. The rules need both kinds."""
        states = [Health.BENIGN] if self.settings.dual else []
        if self.settings.rules.apply:
            states = [Health.BENIGN, Health.MALIGNANT]
        rows, lent = lenders(self.table, self.settings.counterfactuals_per_case).unique(
            return_inverse=True
        )
        shelves = {
            s: draw_counterfactuals(self.job, generator, self.table, rows, s) for s in states
        }
        drawn = {state: self.front.inputs(shelf) for state, shelf in shelves.items()}
        return replace(self, counterfactuals=drawn, lent=lent)

    def fit(self, name: str, loss: Callable[[np.random.Generator], Terms]) -> None:
        """Train the learner, and the trunk if that is tuned."""
        both = nn.ModuleDict({"front": self.front, "learner": self.learner})
        plan = self.settings.learner_training
        fit(self.job, name, both, plan, lambda rng: {**loss(rng), **self._benign_loss(rng)})

    def read(
        self, rows: Tensor, regions: Tensor | None = None, source: Column | None = None
    ) -> FrameReading:
        """The frames, or these rows of another column. By default, as one region."""
        tokens = self.front((source or self.table.inputs)[rows])
        if regions is None:
            cells = tokens.shape[1] - 1
            regions = torch.full((len(rows), 1, cells), 1 / cells)
        return self.learner.read_frames(tokens, regions.to(self.job.device))

    def logits(
        self, video: Tensor, observed: Tensor, rows: Tensor, regions: Tensor | None = None
    ) -> Tensor:
        """Eq. 12. Before there is a generator, there is nothing to subtract."""
        if self.counterfactuals is None:
            return video + observed
        if not self.settings.dual:
            return video
        return dual_logits(video, observed, self._imagine(rows, Health.BENIGN, regions).logits)

    def rules(self, rows: Tensor, earlier: Tensor) -> Tensor:
        """The rules on pairs of frames. They use labels, but nothing of theirs reaches Eq. 12."""
        health = self.table.health[rows]
        paired = (health != Health.UNKNOWN) & (health == self.table.health[earlier])
        if not (self.counterfactuals and self.settings.rules.apply and paired.any()):
            return torch.zeros((), device=self.job.device)
        rows, earlier = rows[paired], earlier[paired]
        observed, before = (self.read(some).embeddings[:, 0] for some in (rows, earlier))
        benign, malignant = (
            self._imagine(rows, state).embeddings[:, 0]
            for state in (Health.BENIGN, Health.MALIGNANT)
        )
        sick = (health[paired] == Health.MALIGNANT)[:, None].to(self.job.device)
        matching, opposite = malignant.where(sick, benign), benign.where(sick, malignant)
        return rule_loss(observed, before, matching, opposite, self.settings.rules)

    def evidence_loss(self, rows: Tensor, reading: FrameReading) -> Tensor:
        """Teaches each cell whether it shows a lesion, in the frames where that is known."""
        areas = self.table.areas(rows).to(reading.area) / 255
        target = F.adaptive_avg_pool2d(areas, reading.area.shape[-1])[:, 0]
        errors = F.binary_cross_entropy_with_logits(reading.area, target, reduction="none")
        if self.settings.learner.area_head:
            outlines = self.table.outlines(rows)[:, 0].to(errors) / 255
            errors += F.binary_cross_entropy_with_logits(
                reading.evidence, outlines, reduction="none"
            )
        known = self.table.has_area[rows].to(errors)
        return self.settings.evidence_weight * (errors.mean((1, 2)) * known).mean()

    def _imagine(self, rows: Tensor, state: Health, regions: Tensor | None = None) -> FrameReading:
        """Reads these rows' counterfactuals, and one that several borrow only once."""
        assert self.counterfactuals is not None
        assert self.lent is not None
        if regions is not None:
            return self.read(self.lent[rows], regions, self.counterfactuals[state])
        distinct, places = self.lent[rows].unique(return_inverse=True)
        reading = self.read(distinct, source=self.counterfactuals[state])
        return FrameReading(*(part[places] for part in reading))

    def _benign_loss(self, rng: np.random.Generator) -> Terms:
        """Left free, the logit of a benign counterfactual is noise, and Eq. 12 subtracts it."""
        if not (self.settings.benign_weight and self.counterfactuals and self.settings.dual):
            return {}
        rows = torch.from_numpy(rng.choice(self.table.rows(), self.settings.rule_batch))
        evidence = self._imagine(rows, Health.BENIGN).evidence
        return {"benign": self.settings.benign_weight * (evidence - BENIGN_LOGIT).square().mean()}


def _new_learner(job: Job, front: Front, table: Table, outputs: int, member: int) -> Learner:
    assert isinstance(job.settings, MedVCRSettings)
    job.seed(of_member("learner", member))
    learner = Learner(front.channels, job.settings.learner, outputs).to(job.device)
    # Or else, with one label for a video, a snippet's position would decide which ones are top.
    nn.init.zeros_(learner.video_head.get_parameter("1.weight"))
    if job.settings.benign_weight:
        nn.init.constant_(learner.frame_head.get_parameter("bias"), BENIGN_LOGIT)
    front.measure(learner, table.inputs, table.rows())
    job.inherit(of_member("learner", member), learner)
    return learner
