"""Fits the frame probes, and gets their answers on patients that they have not seen."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from scopewise_inference.tasks.surgery.analyser import clock
from scopewise_models.metadiff.network import UNLABELLED, ProbeEncoder
from scopewise_schemas.errors import InputError
from scopewise_training.fitting import Terms, fit
from scopewise_training.front import FRAMES_AT_ONCE, Front
from scopewise_training.job import Job
from scopewise_training.metadiff.course import Course, Rows
from scopewise_training.metadiff.settings import ProbeNoise, SurgerySettings
from scopewise_training.metadiff.timelines import Viewing
from scopewise_training.run import of_member
from scopewise_training.shelf import Column

LABEL_SMOOTHING = 0.1


def fit_probes(
    job: Job,
    front: Front,
    encoder: ProbeEncoder,
    course: Course,
    held_out: Sequence[NDArray[np.bool_]],
) -> Tensor:
    """Each probe is fitted without some rows. Returns each row's logits by that probe.

    On its own training frames a probe is nearly perfect, and later layers would trust it blindly.
    """
    assert isinstance(course.inputs, Column)
    rows, logits = [], []
    for number, (probe, unseen) in enumerate(zip(encoder.probes, held_out, strict=True)):
        learned = np.flatnonzero(~unseen & (course.labels != UNLABELLED))
        if not len(learned):
            raise InputError("Probes need labelled frames of at least two patients.")
        front.measure(probe, course.inputs, torch.from_numpy(learned))
        _fit(job, of_member("probe", number), front, probe, course, learned)
        rows.append(torch.from_numpy(np.flatnonzero(unseen)))
        with torch.no_grad():
            parts = rows[-1].split(FRAMES_AT_ONCE) if unseen.any() else ()
            logits += [probe(front(course.inputs[part])).cpu() for part in parts]
    return torch.cat(logits)[torch.cat(rows).argsort()]


def chances(labels: Rows, recordings: Rows) -> NDArray[np.float64]:
    """Of being drawn: the same for each phase, and less for a frame among many like it."""
    _, stretch, counts = np.unique(
        np.stack([labels, recordings]), axis=1, return_inverse=True, return_counts=True
    )
    weights = counts[stretch] ** -0.5
    weights /= np.bincount(labels, weights)[labels]
    return np.asarray(weights / weights.sum())


def as_read(
    real: Course, viewings: Sequence[Viewing], noise: ProbeNoise, rng: np.random.Generator
) -> Course:
    """These operations as a probe might read them in new patients. `real` holds its logits.

    An LSTM that meets the same few answers again and again learns them by heart, errors and all.
    """
    shown, labelled, seconds = map(np.concatenate, zip(*viewings, strict=True))
    lengths = [len(viewing.seconds) for viewing in viewings]
    previous = np.concatenate([np.r_[-1, viewing.seconds[:-1]] for viewing in viewings])
    logits = real.inputs[torch.from_numpy(shown)]
    leanings = rng.normal(0, noise.patient, (len(viewings), logits.shape[1]))
    errors = torch.from_numpy(rng.normal(leanings.repeat(lengths, 0), noise.frame)).float()
    return Course(
        ProbeEncoder.embed(logits + errors, torch.from_numpy(clock(seconds, previous))),
        real.labels[labelled],
        real.pictures[labelled],
        real.recordings[labelled],
        seconds,
        np.split(np.arange(len(shown)), np.cumsum(lengths)[:-1]),
    )


def _fit(job: Job, name: str, front: Front, probe: nn.Module, course: Course, rows: Rows) -> None:
    assert isinstance(job.settings, SurgerySettings)
    plan, odds = job.settings.probe_training, chances(course.labels[rows], course.recordings[rows])

    def loss(rng: np.random.Generator) -> Terms:
        drawn = rng.choice(rows, plan.batch, p=odds)
        logits = probe(front(course.inputs[torch.from_numpy(drawn)]))
        truth = torch.from_numpy(course.labels[drawn]).to(logits.device)
        return {"cross_entropy": F.cross_entropy(logits, truth, label_smoothing=LABEL_SMOOTHING)}

    fit(job, name, probe, plan, loss)
