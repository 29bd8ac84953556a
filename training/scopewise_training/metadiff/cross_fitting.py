"""With few operations, every layer learns from answers on patients that its input never saw."""

from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scopewise_models.metadiff.network import MetaDiff, ProbeEncoder
from scopewise_training.front import Front
from scopewise_training.job import Job
from scopewise_training.metadiff.course import Course, Rows
from scopewise_training.metadiff.frames import held_out_rows, phases_of
from scopewise_training.metadiff.probe import as_read, fit_probes
from scopewise_training.metadiff.settings import ProbeNoise, SurgerySettings
from scopewise_training.metadiff.stages import rehearse
from scopewise_training.metadiff.timelines import Viewing, make_up_operations
from scopewise_training.run import of_member

STAND_INS = 3


class CrossFitted(NamedTuple):
    made_up: Course
    filmed: Course
    stand_ins: list[MetaDiff]
    """For each filmed operation, an LSTM that has not learned from its patient.

    The real one has met all of the probes' answers, and is far too good on them to be calibrated.
    """


def cross_fitted(
    job: Job, front: Front, probes: ProbeEncoder, untrained: MetaDiff, real: Course
) -> CrossFitted:
    assert isinstance(job.settings, SurgerySettings)
    held_out = held_out_rows(job, real)
    real = replace(real, inputs=fit_probes(job, front, probes, real, held_out))
    filmed, count = real.as_filmed(), min(STAND_INS, len(held_out))
    groups = np.argmax(held_out, axis=0) % count
    stand_ins = [deepcopy(untrained) for _ in range(count)]
    for number, stand_in in enumerate(stand_ins):
        others = [rows for rows in real.operations if groups[rows[0]] != number]
        course = _made_up(job, real, others or real.operations)
        rehearse(job, of_member("rehearsal", number), stand_in, course, job.settings)
    viewings = [Viewing(rows, rows, real.seconds[rows]) for rows in filmed]
    return CrossFitted(
        _made_up(job, real, real.operations),
        as_read(real, viewings, ProbeNoise(frame=0, patient=0), job.seed("filmed")),
        [stand_ins[groups[rows[0]]] for rows in filmed],
    )


def _made_up(job: Job, real: Course, recordings: list[Rows]) -> Course:
    """Along the label files of all but the test patients, or else along the recordings' labels."""
    settings = job.settings
    assert isinstance(settings, SurgerySettings)
    phases, tested = phases_of(job.dataset, settings), {case.patient for case in job.split.test}
    timelines = [
        [phases.index(phase) for phase in timeline if phase in phases]
        for patient, timeline in job.dataset.timelines.items()
        if patient not in tested
    ] or [real.labels[rows].tolist() for rows in recordings]
    rng = job.seed("timelines")
    viewings = make_up_operations(settings.timelines, timelines, recordings, real.labels, rng)
    return as_read(real, viewings, settings.probe_noise, rng)
