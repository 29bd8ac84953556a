"""Trains the generator of a model with outlines, which only ever redraws a region."""

import torch

from scopewise_training.engine.cache import MemmapCache
from scopewise_training.engine.job import Job
from scopewise_training.methods.medvcr.frames import FrameTable
from scopewise_training.methods.medvcr.generation import train_generator
from scopewise_training.methods.medvcr.settings import MedVCRSettings


def train_inpainting(
    job: Job, settings: MedVCRSettings, pictures: MemmapCache, held_out: MemmapCache
) -> None:
    """Train on what `cache_pictures` gives."""
    train_generator(
        job, _as_table(pictures), settings, inpaints_only=True, held_out=_as_table(held_out)
    )


def _as_table(pictures: MemmapCache) -> FrameTable:
    """Return a table in which each picture is its own reference."""
    rows, has_area = torch.arange(len(pictures)), pictures.load("has_area")
    return FrameTable(
        pictures,
        views=1,
        inputs=pictures.column("close_up"),
        has_area=has_area,
        health=pictures.load("health"),
        stage=torch.zeros_like(rows),
        learned=torch.ones_like(has_area),
        reference=rows,
        examinations=[],
        patients=[],
    )
