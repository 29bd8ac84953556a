"""The recipe for clock positions."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from scopewise_inference.tasks.colposcopy.analyser import TELLING_STAGES
from scopewise_media.clock import HOURS
from scopewise_models.backbones import Trunk
from scopewise_models.medvcr.os_finder import OsFinder
from scopewise_schemas.base import Stage
from scopewise_schemas.manifest import ColposcopyConfig
from scopewise_training.calibration.lesions import DEFAULT_THRESHOLD
from scopewise_training.datasets.cases import Case, Dataset
from scopewise_training.datasets.split import Split
from scopewise_training.fitting import Terms, fit
from scopewise_training.front import Front
from scopewise_training.graphs import GraphSpec
from scopewise_training.job import Job
from scopewise_training.medvcr.clock import Clock, shelve_clips
from scopewise_training.medvcr.clock_labels import OS, ClockLabels, clock_table
from scopewise_training.medvcr.committee import train_committee
from scopewise_training.medvcr.contrast import Contrast
from scopewise_training.medvcr.served import medvcr_graphs, random_tokens
from scopewise_training.medvcr.settings import COLPOSCOPY_PRESETS, ColposcopySettings
from scopewise_training.medvcr.table import Table
from scopewise_training.recipe import Recipe, Served, Trained
from scopewise_training.run import Run
from scopewise_training.settings import Settings


class ColposcopyRecipe(Recipe):
    settings_type = ColposcopySettings
    presets = COLPOSCOPY_PRESETS

    def classes(self, case: Case) -> list[str]:
        return [
            "cases with a lesion" if case.has_lesion else "cases without",
            *(f"hour {hour:2}" for hour in case.hours or ()),
            *(f"{shot.stage} pictures" for shot in case.shots if shot.stage),
        ]

    def problems(self, dataset: Dataset, split: Split, settings: Settings) -> Iterator[str]:
        if not any(case.has_lesion for case in split.train):
            yield "No training case has a labelled hour."
        stages = {shot.stage for case in split.train for shot in case.shots}
        if stages and stages.isdisjoint({None, *TELLING_STAGES}):
            yield "The training patients need acetic or iodine pictures."

    def train(self, job: Job) -> Trained:
        settings, front = job.settings, Front(job, recompute=True)
        assert isinstance(settings, ColposcopySettings)
        views, seen = settings.augmentation.views, job.split.seen
        table, labels = clock_table(job, front, seen, views)
        clips = shelve_clips(job, front, seen, views, settings)
        config = ColposcopyConfig(
            generator_size=settings.generator.size,
            threshold=DEFAULT_THRESHOLD,
            dual=settings.dual,
            stages=[stage for index, stage in enumerate(Stage) if index in table.stage],
            head=settings.head,
            context=settings.context,
        )
        trained = train_committee(
            Contrast.begin(job, front, table, _outputs(settings)),
            config,
            lambda member, rng: Clock(member, labels, clips, settings).loss(rng),
            lambda member: Clock(member, labels, clips, settings).answers(),
        )
        _train_os_finder(job, front, table, labels, settings)
        hours = labels.hours[::views, OS][table.learned[::views]]
        counts = {str(hour): count for hour, count in enumerate(hours.sum(0).tolist(), 1)}
        return replace(trained, class_counts=counts | {"all": len(hours)})

    def served(self, run: Run, trunk: Trunk) -> Served:
        settings = ColposcopySettings.model_validate(run.record.settings)
        outputs = _outputs(settings)
        graphs = medvcr_graphs(
            run, settings, trunk, regions=HOURS // outputs, outputs=outputs, frames=settings.context
        )
        if run.has("os_finder"):
            finder = OsFinder(trunk.channels, trunk.grid, settings.os_finder)
            run.load("os_finder", finder)
            graphs["os"] = GraphSpec(
                finder, finder, lambda _: {"tokens": random_tokens(trunk)}, ["centre"]
            )
        return Served(graphs, settings.steps, samples=1)


def _outputs(settings: ColposcopySettings) -> int:
    return HOURS if settings.head == "pooled" else 1


def _train_os_finder(
    job: Job, front: Front, table: Table, labels: ClockLabels, settings: ColposcopySettings
) -> None:
    """Without os labels there is no finder, and the dial is served at the picture's middle."""
    rows = labels.has_os.nonzero()[:, 0]
    job.seed("os finder")
    finder = OsFinder(front.channels, front.grid, settings.os_finder).to(job.device)
    front.measure(finder, table.inputs, table.rows())
    job.inherit("os_finder", finder)

    def loss(_: np.random.Generator) -> Terms:
        chosen = rows[torch.randint(len(rows), (settings.os_training.batch,))]
        with torch.no_grad():
            tokens = front(table.inputs[chosen])
        return {"os": finder.loss(tokens, labels.centres[chosen, OS].to(tokens))}

    if len(rows):
        fit(job, "os_finder", finder, settings.os_training, loss)
