"""The recipe for surgical phases."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn

from scopewise_inference.reader import spread
from scopewise_models.backbones import Trunk
from scopewise_models.metadiff.network import (
    CLOCK_SIGNALS,
    UNLABELLED,
    MetaDiff,
    PooledEncoder,
    ProbeEncoder,
    SummaryEncoder,
)
from scopewise_schemas.manifest import Familiarity, SurgeryConfig
from scopewise_training.calibration.familiarity import PICTURES_EACH, summarise_pictures
from scopewise_training.calibration.phases import calibrated, scores_of
from scopewise_training.datasets.cases import Case, Dataset
from scopewise_training.datasets.split import Split
from scopewise_training.front import Front
from scopewise_training.graphs import Extent, GraphSpec
from scopewise_training.job import Job
from scopewise_training.metadiff.calibration import held_out_answers, uncalibrated
from scopewise_training.metadiff.course import Course
from scopewise_training.metadiff.cross_fitting import cross_fitted
from scopewise_training.metadiff.frames import (
    build_course,
    held_out_rows,
    phases_of,
    with_less_data,
)
from scopewise_training.metadiff.settings import PRESETS, SurgerySettings
from scopewise_training.metadiff.stages import train_metadiff
from scopewise_training.recipe import Recipe, Served, Trained
from scopewise_training.run import Run
from scopewise_training.settings import Settings
from scopewise_training.shelf import Column

MOST_TRAJECTORIES = 1000
NO_INTERVALS = {
    "no_intervals": "This model was trained without diffusion. Its intervals have no width, and "
    "say nothing about doubt."
}


def build_metadiff(settings: SurgerySettings, channels: int, phases: int) -> MetaDiff:
    encoder: ProbeEncoder | PooledEncoder | SummaryEncoder
    if settings.encoder == "probe":
        encoder = ProbeEncoder(channels, phases, settings.probe, settings.members)
    elif settings.encoder == "adapter":
        encoder = PooledEncoder(channels, settings.adapter)
    else:
        encoder = SummaryEncoder(channels)
    return MetaDiff(encoder, encoder.width, phases, settings.network)


def load_metadiff(run: Run, trunk: Trunk) -> MetaDiff:
    assert isinstance(run.record.config, SurgeryConfig)
    settings = SurgerySettings.model_validate(run.record.settings)
    model = build_metadiff(settings, trunk.channels, len(run.record.config.phases))
    run.load("metadiff", model)
    return model.eval()


class SurgeryRecipe(Recipe):
    settings_type = SurgerySettings
    presets = PRESETS

    def classes(self, case: Case) -> list[str]:
        return [shot.phase or "unlabelled" for shot in case.shots]

    def problems(self, dataset: Dataset, split: Split, settings: Settings) -> Iterator[str]:
        assert isinstance(settings, SurgerySettings)
        shown = {shot.phase for case in split.train for shot in case.shots}
        if len(shown.intersection(phases_of(dataset, settings))) < 2:
            yield "The training patients show fewer than two phases."

    def caveats(self, settings: Settings) -> dict[str, str]:
        assert isinstance(settings, SurgerySettings)
        return {} if settings.diffusion else NO_INTERVALS

    def train(self, job: Job) -> Trained:
        settings, front = job.settings, Front(job)
        assert isinstance(settings, SurgerySettings)
        config = uncalibrated(phases_of(job.dataset, settings), settings)
        job.seed("weights")
        model = build_metadiff(settings, front.channels, len(config.phases)).to(job.device)
        before = job.earlier.record.config if job.earlier else config
        assert isinstance(before, SurgeryConfig)
        job.inherit("metadiff", model, may_differ=before.phases != config.phases)

        encoder, cases = model.encoder, job.split.seen
        whole = build_course(job, front, cases, settings.augmentation.views, settings)
        if isinstance(encoder, ProbeEncoder):
            model.encoder = nn.Identity()  # These courses hold the probes' answers already.
            real = with_less_data(whole, settings, job.seed("less data"))
            course, unseen, readers = cross_fitted(job, front, encoder, model, real)
        else:
            course, unseen = _plain_courses(job, whole, settings)
            assert isinstance(course.inputs, Column)
            rows = torch.from_numpy(np.concatenate(course.operations))
            front.measure(encoder, course.inputs, rows)
            model.encoder, readers = nn.Sequential(front, encoder), [model] * len(unseen.operations)
        train_metadiff(job, model, course, settings)
        scores = {}
        if any((unseen.labels[rows] != UNLABELLED).any() for rows in unseen.operations):
            job.seed("calibration")
            patients = [case.patient for case in cases]
            config, answers = held_out_answers(model, unseen, readers, patients, config, settings)
            config, scores = calibrated(config, answers), scores_of(answers)
        model.encoder = encoder
        job.save("metadiff", model.state_dict())
        front.keep_trunk()
        familiarity = _familiarity(front, whole, cases)
        return Trained(config, familiarity, scores, _count_segments(job.split.train))

    def served(self, run: Run, trunk: Trunk) -> Served:
        settings = SurgerySettings.model_validate(run.record.settings)
        model = load_metadiff(run, trunk)
        phases = model.classifier.out_features

        def frame(_: int) -> dict[str, Tensor]:
            inputs = {
                "tokens": trunk(torch.rand(1, 3, trunk.size, trunk.size)),
                "memory": torch.rand_like(model.blank_memory(settings.members)) - 0.5,
            }
            timed = settings.encoder == "probe"
            return inputs | ({"clock": torch.rand(1, CLOCK_SIGNALS)} if timed else {})

        def step(tokens: Tensor, memory: Tensor, *clock: Tensor) -> tuple[Tensor, Tensor]:
            return model.step(model.encoder(tokens, *clock), memory)

        def trajectories(count: int) -> dict[str, Tensor]:
            return {
                "offset": torch.randn(count, phases),
                "guide": torch.randn(count, phases).softmax(1),
                "step": model.denoiser.diffusion.random_steps(count),
            }

        extent = Extent(settings.samples, max(settings.samples, MOST_TRAJECTORIES))
        graphs = {"temporal": GraphSpec(model, step, frame, ["probabilities", "next_memory"])}
        if settings.diffusion:
            denoiser = model.denoiser
            graphs["denoiser"] = GraphSpec(denoiser, denoiser, trajectories, ["label"], extent)
        return Served(graphs, settings.steps, settings.samples)


def _count_segments(cases: list[Case]) -> dict[str, int]:
    runs = (groupby(shot.phase for shot in case.shots if shot.phase) for case in cases)
    return Counter(phase for case in runs for phase, _ in case)


def _familiarity(front: Front, course: Course, cases: list[Case]) -> Familiarity | None:
    assert isinstance(course.inputs, Column)
    thinned = [rows[sorted(spread(len(rows), PICTURES_EACH))] for rows in course.as_filmed()]
    return summarise_pictures(
        [cases[course.recordings[rows[0]]].patient for rows in thinned],
        [front.signatures(course.inputs, torch.from_numpy(rows)) for rows in thinned],
    )


def _plain_courses(job: Job, whole: Course, settings: SurgerySettings) -> tuple[Course, Course]:
    """Operations to learn from, and the validation patients' to calibrate on."""
    (held_out,) = held_out_rows(job, whole)
    training = replace(
        whole,
        labels=np.where(held_out, UNLABELLED, whole.labels),
        operations=[rows for rows in whole.operations if not held_out[rows[0]]],
    )
    unseen = replace(whole, operations=[rows for rows in whole.as_filmed() if held_out[rows[0]]])
    return with_less_data(training, settings, job.seed("less data")), unseen
