"""Guesses where the polyps are, from nothing but a label for each recording.

A linear discriminant first tells the cells of recordings with a polyp from all cells. Each round
then fits it again to only the best cells of each such recording. What these recordings share and
the others lack is left, and what tells of one camera or one patient drops out.
"""

from collections.abc import Iterator
from dataclasses import replace

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from scopewise_models.medvcr.generator import Health
from scopewise_training.engine.features import FRAMES_AT_ONCE, FeatureExtractor
from scopewise_training.methods.medvcr.frames import FrameTable
from scopewise_training.settings import Section

CENTRING = 0.6
"""This share of a picture's mean cell is subtracted."""
LEAST_AREA = 0.02
"""A frame shows a polyp if this share of its cells was picked."""


class MiningSettings(Section):
    rounds: PositiveInt = 8
    share: float = Field(0.1, gt=0, lt=1)
    """This share of a recording's cells is taken for its polyps."""
    shrinkage: PositiveFloat = 3


@torch.no_grad()
def with_mined_areas(
    table: FrameTable, extractor: FeatureExtractor, settings: MiningSettings
) -> FrameTable:
    """Give each frame of a recording without frame labels an area, and the health that follows."""

    def cells(rows: Tensor) -> Iterator[Tensor]:
        for part in rows.split(FRAMES_AT_ONCE):
            tokens = extractor(table.inputs[part])[:, 1:]
            yield (tokens - CENTRING * tokens.mean(1, keepdim=True)).flatten(0, 1)

    def best(rows: Tensor, direction: Tensor) -> Tensor:
        scores = torch.cat([part @ direction for part in cells(rows)])
        return scores >= scores.quantile(1 - settings.share)

    def unknown(recordings: list[Tensor]) -> list[Tensor]:
        return [rows for rows in recordings if (table.health[rows] == Health.UNKNOWN).all()]

    unaugmented = table.unaugmented(table.patients).examinations
    if not (searched := unknown(unaugmented)):
        return table
    mean, whitening = _statistics(cells(torch.cat(unaugmented)), settings.shrinkage)
    direction = torch.zeros_like(mean)  # At first, every cell is among the best.
    for _ in range(settings.rounds + 1):
        total, count = torch.zeros_like(mean), 0
        for rows in searched:
            picked = torch.cat([*cells(rows)])[best(rows, direction)]
            total, count = total + picked.sum(0), count + len(picked)
        direction = whitening @ (total / count - mean)

    areas = torch.zeros(len(table.health), 1, extractor.grid, extractor.grid, dtype=torch.bool)
    health, has_area = table.health.clone(), table.has_area.clone()
    for rows in unknown(table.examinations):
        areas[rows] = best(rows, direction).view(-1, *areas.shape[1:]).cpu()
        shows_one = areas[rows].float().mean((1, 2, 3)) >= LEAST_AREA
        health[rows], has_area[rows] = torch.where(shows_one, Health.MALIGNANT, Health.BENIGN), True
    areas[health == Health.BENIGN] = False
    return replace(table, health=health, has_area=has_area, mined_areas=areas)


def _statistics(batches: Iterator[Tensor], shrinkage: float) -> tuple[Tensor, Tensor]:
    """Return the mean cell, and the inverse of a covariance whose diagonal has been
    strengthened."""
    count, total, products = 0, torch.zeros(()), torch.zeros(())
    for batch in batches:
        count, total, products = (
            count + len(batch),
            total + batch.sum(0),
            products + batch.T @ batch,
        )
    mean = total / count
    covariance = products / count - mean.outer(mean)
    return mean, (covariance + shrinkage * covariance.diag().clamp_min(1e-6).diag()).inverse()
