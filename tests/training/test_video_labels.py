"""Learning where polyps are from one label for each recording."""

from types import SimpleNamespace

import numpy as np
import torch

from scopewise_models.medvcr.generator import Health
from scopewise_schemas.base import Task
from scopewise_training.sources import draw_phantoms
from scopewise_training.tasks.colonoscopy.recipe import draw_recordings


def recordings(*labelled):
    patients, states = zip(*labelled, strict=True)
    return SimpleNamespace(
        patients=patients,
        health=torch.tensor(states).repeat_interleave(2),
        examinations=torch.arange(2 * len(states)).split(2),
    )


def test_a_recording_is_paired_with_one_of_the_other_kind_and_its_own_patient_if_possible():
    table = recordings(
        ("a", Health.UNKNOWN), ("a", Health.BENIGN), ("b", Health.UNKNOWN), ("c", Health.BENIGN)
    )

    drawn = draw_recordings(table, 200, np.random.default_rng(0))

    pairs = set(zip(drawn[::2], drawn[1::2], strict=True))
    assert pairs == {(0, 1), (1, 0), (2, 1), (2, 3), (3, 0), (3, 2)}


def test_a_batch_keeps_its_size_with_no_partners_or_an_odd_count():
    alike = recordings(("a", Health.UNKNOWN), ("b", Health.UNKNOWN))
    mixed = recordings(("a", Health.UNKNOWN), ("b", Health.BENIGN))

    for table in (alike, mixed):
        assert len(draw_recordings(table, 5, np.random.default_rng(0))) == 5


def test_a_phantom_colon_is_one_patient_with_its_polyps_and_without():
    cases = draw_phantoms(Task.COLONOSCOPY, range(10, 14), fps=1).cases

    assert [case.has_lesion for case in cases] == [True, False, True, False]
    assert cases[0].patient == cases[1].patient != cases[2].patient
