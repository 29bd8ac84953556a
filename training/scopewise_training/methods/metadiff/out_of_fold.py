"""Cross-fits the frame probes, for few operations.

Every layer then learns from out-of-fold predictions: those on patients that its input never saw.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from scopewise_inference.tasks.surgery.analyser import clock
from scopewise_models.metadiff.network import UNLABELLED, MetaDiff, ProbeEncoder
from scopewise_schemas.errors import InputError
from scopewise_training.engine.cache import Column
from scopewise_training.engine.checkpoints import member_name
from scopewise_training.engine.features import FRAMES_AT_ONCE, FeatureExtractor
from scopewise_training.engine.job import Job
from scopewise_training.engine.loop import Losses, fit
from scopewise_training.methods.metadiff.sequences import (
    PhaseSequences,
    Rows,
    held_out_rows,
    phases_of,
)
from scopewise_training.methods.metadiff.settings import MetaDiffSettings, ProbeNoise
from scopewise_training.methods.metadiff.timelines import FrameSequence, synthesise_operations
from scopewise_training.methods.metadiff.trainer import train_unweighted

FOLD_MODELS = 3
LABEL_SMOOTHING = 0.1


class CrossFitted(NamedTuple):
    """Holds the probes' out-of-fold predictions, as synthetic and as real operations."""

    synthetic: PhaseSequences
    unaugmented: PhaseSequences
    fold_models: list[MetaDiff]
    """Each real operation gets an LSTM that has not learned from its patient.

    The final one has met all of the probes' predictions, and is far too good on them to be
    calibrated.
    """


def cross_fitted(
    job: Job,
    extractor: FeatureExtractor,
    probes: ProbeEncoder,
    untrained: MetaDiff,
    real: PhaseSequences,
) -> CrossFitted:
    """Fit the probes, and train an LSTM without each fold of the patients."""
    assert isinstance(job.settings, MetaDiffSettings)
    held_out = held_out_rows(job, real)
    real = replace(real, inputs=fit_probes(job, extractor, probes, real, held_out))
    unaugmented, count = real.unaugmented(), min(FOLD_MODELS, len(held_out))
    groups = np.argmax(held_out, axis=0) % count
    fold_models = [deepcopy(untrained) for _ in range(count)]
    for number, fold_model in enumerate(fold_models):
        others = [rows for rows in real.operations if groups[rows[0]] != number]
        sequences = _synthetic_sequences(job, real, others or real.operations)
        name, plan = member_name("rehearsal", number), job.settings.fold_training
        train_unweighted(job, name, fold_model, sequences, plan)
    streams = [FrameSequence(rows, rows, real.seconds[rows]) for rows in unaugmented]
    return CrossFitted(
        _synthetic_sequences(job, real, real.operations),
        probe_sequences(real, streams, ProbeNoise(frame=0, patient=0), job.seed("filmed")),
        [fold_models[groups[rows[0]]] for rows in unaugmented],
    )


def _synthetic_sequences(job: Job, real: PhaseSequences, recordings: list[Rows]) -> PhaseSequences:
    """Synthesise operations along all but the test patients' label files, or else the labels."""
    settings = job.settings
    assert isinstance(settings, MetaDiffSettings)
    phases, tested = phases_of(job.dataset, settings), {case.patient for case in job.split.test}
    timelines = [
        [phases.index(phase) for phase in timeline if phase in phases]
        for patient, timeline in job.dataset.timelines.items()
        if patient not in tested
    ] or [real.labels[rows].tolist() for rows in recordings]
    rng = job.seed("timelines")
    streams = synthesise_operations(settings.timelines, timelines, recordings, real.labels, rng)
    return probe_sequences(real, streams, settings.probe_noise, rng)


def fit_probes(
    job: Job,
    extractor: FeatureExtractor,
    encoder: ProbeEncoder,
    sequences: PhaseSequences,
    held_out: Sequence[NDArray[np.bool_]],
) -> Tensor:
    """Fit each probe without some rows, and return each row's logits by that probe.

    On its own training frames a probe is nearly perfect, and later layers would trust it blindly.
    """
    assert isinstance(sequences.inputs, Column)
    rows, logits = [], []
    for number, (probe, unseen) in enumerate(zip(encoder.probes, held_out, strict=True)):
        learned = np.flatnonzero(~unseen & (sequences.labels != UNLABELLED))
        if not len(learned):
            raise InputError("Probes need labelled frames of at least two patients.")
        extractor.measure(probe, sequences.inputs, torch.from_numpy(learned))
        _fit(job, member_name("probe", number), extractor, probe, sequences, learned)
        rows.append(torch.from_numpy(np.flatnonzero(unseen)))
        with torch.no_grad():
            parts = rows[-1].split(FRAMES_AT_ONCE) if unseen.any() else ()
            logits += [probe(extractor(sequences.inputs[part])).cpu() for part in parts]
    return torch.cat(logits)[torch.cat(rows).argsort()]


def sampling_weights(labels: Rows, recordings: Rows) -> NDArray[np.float64]:
    """Return frames' chances of being drawn: equal by phase, and less among many like it."""
    _, stretch, counts = np.unique(
        np.stack([labels, recordings]), axis=1, return_inverse=True, return_counts=True
    )
    weights = counts[stretch] ** -0.5
    weights /= np.bincount(labels, weights)[labels]
    return np.asarray(weights / weights.sum())


def probe_sequences(
    real: PhaseSequences,
    streams: Sequence[FrameSequence],
    noise: ProbeNoise,
    rng: np.random.Generator,
) -> PhaseSequences:
    """Return these operations as a probe might read them in new patients. `real` holds its logits.

    An LSTM that meets the same few predictions again and again learns them by heart, errors and
    all.
    """
    shown, labelled, seconds = map(np.concatenate, zip(*streams, strict=True))
    lengths = [len(stream.seconds) for stream in streams]
    previous = np.concatenate([np.r_[-1, stream.seconds[:-1]] for stream in streams])
    logits = real.inputs[torch.from_numpy(shown)]
    biases = rng.normal(0, noise.patient, (len(streams), logits.shape[1]))
    errors = torch.from_numpy(rng.normal(biases.repeat(lengths, 0), noise.frame)).float()
    return PhaseSequences(
        ProbeEncoder.embed(logits + errors, torch.from_numpy(clock(seconds, previous))),
        real.labels[labelled],
        real.pictures[labelled],
        real.recordings[labelled],
        seconds,
        np.split(np.arange(len(shown)), np.cumsum(lengths)[:-1]),
    )


def _fit(
    job: Job,
    name: str,
    extractor: FeatureExtractor,
    probe: nn.Module,
    sequences: PhaseSequences,
    rows: Rows,
) -> None:
    assert isinstance(job.settings, MetaDiffSettings)
    plan, odds = (
        job.settings.probe_training,
        sampling_weights(sequences.labels[rows], sequences.recordings[rows]),
    )

    def loss(rng: np.random.Generator) -> Losses:
        drawn = rng.choice(rows, plan.batch, p=odds)
        logits = probe(extractor(sequences.inputs[torch.from_numpy(drawn)]))
        truth = torch.from_numpy(sequences.labels[drawn]).to(logits.device)
        return {"cross_entropy": F.cross_entropy(logits, truth, label_smoothing=LABEL_SMOOTHING)}

    fit(job, name, probe, plan, loss)
