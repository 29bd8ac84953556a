from types import SimpleNamespace

import pytest
import torch

from scopewise_models.medvcr.generator import Health
from scopewise_training.methods.medvcr.frames import FrameTable
from scopewise_training.tasks.colonoscopy.mining import MiningSettings, with_mined_areas
from tests.training.conftest import train_tiny

RECORDINGS, FRAMES, GRID, CHANNELS = 12, 10, 6, 24


class CachedTokens:
    grid = GRID

    def __call__(self, tokens):
        return tokens


def test_it_finds_what_only_the_recordings_with_a_polyp_share():
    torch.manual_seed(0)
    count = RECORDINGS * FRAMES
    recordings = [*torch.arange(count).split(FRAMES)]
    tokens = torch.randn(count, 1 + GRID**2, CHANNELS)
    tokens += torch.randn(RECORDINGS, 1, CHANNELS).repeat_interleave(FRAMES, 0)  # Each camera's.
    truth, health = (
        torch.zeros(count, GRID**2, dtype=torch.bool),
        torch.full([count], Health.BENIGN),
    )
    for rows in recordings[::2]:
        health[rows] = Health.UNKNOWN
        for row in rows[: FRAMES // 2]:
            truth[row, torch.randperm(GRID**2)[:8]] = True
    tokens[:, 1:][truth] += 1.5
    blank, rows = torch.zeros(count, 1, 12, 12, dtype=torch.uint8), torch.arange(count)
    table = FrameTable(
        cache=SimpleNamespace(column=lambda name: blank),
        views=1,
        inputs=tokens,
        has_area=health == Health.BENIGN,
        health=health,
        stage=0 * rows,
        learned=rows >= 0,
        reference=rows,
        examinations=recordings,
        patients=[*map(str, range(RECORDINGS))],
    )

    mined = with_mined_areas(table, CachedTokens(), MiningSettings())

    assert torch.equal(mined.health == Health.MALIGNANT, truth.any(1))
    found = mined.areas(rows)[:, 0, ::2, ::2].flatten(1) == 255
    assert (found & truth).sum() / (found | truth).sum() == pytest.approx(1, abs=0.15)


def test_a_run_learns_from_what_was_mined_without_a_first_model(tmp_path):
    run = train_tiny("colonoscopy", tmp_path, mining={"rounds": 1})
    assert run.has("learner")
    assert not run.has("scout")
