"""Trains MedVCR's learners, each without some patients, and calibrates them on those."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from scopewise_inference.reader import spread
from scopewise_schemas.manifest import MedVCRConfig, TaskConfig
from scopewise_training.calibration.familiarity import PICTURES_EACH, summarise_pictures
from scopewise_training.calibration.lesions import Answers, calibrated, scores_of
from scopewise_training.datasets.split import held_out_groups
from scopewise_training.fitting import Terms
from scopewise_training.job import Job
from scopewise_training.medvcr.contrast import Contrast
from scopewise_training.medvcr.generation import train_generator
from scopewise_training.medvcr.table import Table
from scopewise_training.recipe import Trained
from scopewise_training.run import of_member


def without_validation(job: Job, table: Table) -> Table:
    """For the parts that all members share."""
    return table.without({case.patient for case in job.split.validation})


def train_committee(
    first: Contrast,
    config: TaskConfig,
    loss: Callable[[Contrast, np.random.Generator], Terms],
    answer: Callable[[Contrast], Iterable[Answers]],
) -> Trained:
    """`first` holds the table of all patients. A lone member goes on from its learner."""
    job, table, settings = first.job, first.table, first.settings
    first = first.drawn_by(train_generator(job, without_validation(job, table), settings))
    answers: list[Answers] = []
    for number, held_out in enumerate(held_out_groups(job.split, settings.members)):
        member = replace(first, table=table.without(held_out))
        if settings.members > 1:
            member = member.afresh(number)
        member.fit(of_member("diagnosis", number), partial(loss, member))
        job.save(of_member("learner", number), member.learner.state_dict())
        with torch.no_grad():
            answers += answer(replace(member, table=table.as_filmed(held_out)))
    first.front.keep_trunk()

    filmed = table.as_filmed(table.patients)
    signatures = [
        first.front.signatures(table.inputs, rows[sorted(spread(len(rows), PICTURES_EACH))])
        for rows in filmed.examinations
    ]
    assert isinstance(config, MedVCRConfig)
    familiarity = summarise_pictures(filmed.patients, signatures)
    return Trained(calibrated(config, answers), familiarity, scores_of(answers))
