"""Trains and scores the toy dermoscopy, with a linear layer on the backbone's summary."""

from functools import partial
from typing import ClassVar, Literal

import numpy as np
import torch
from scopewise_media.tasks.dermoscopy import SkinPhantom
from torch.nn import functional as F

from scopewise_schemas.manifest import DermoscopyConfig
from scopewise_training.data import cells
from scopewise_training.data.cases import Annotation, Dataset
from scopewise_training.data.phantoms import phantom_case
from scopewise_training.data.readers.recordings import video_case
from scopewise_training.data.sheets import sheet_schema
from scopewise_training.engine.features import FeatureExtractor, packed
from scopewise_training.engine.graphs import GraphSpec
from scopewise_training.engine.loop import fit
from scopewise_training.engine.recipe import Recipe, ServedGraphs, TrainingResult
from scopewise_training.metrics.observations import Observation, Replay, pseudonym
from scopewise_training.metrics.report import Measurements
from scopewise_training.settings import PHANTOM_PRESET, Optimisation, TrainingSettings
from scopewise_training.tasks.base import SheetReader, TrainingTask


class DermoscopyRecipe(Recipe):
    settings_type = TrainingSettings
    presets: ClassVar = {"phantom": PHANTOM_PRESET | {"phantoms": 10}}

    def train(self, job, settings):
        extractor, cases = FeatureExtractor(job), job.split.train
        pictures = [packed(next(case.samples()).frame.picture, extractor.size) for case in cases]
        summaries = extractor(torch.from_numpy(np.stack(pictures)))[:, 0]
        truth = torch.tensor([[float(case.has_lesion)] for case in cases])
        head = torch.nn.Linear(extractor.channels, 1)
        plan = Optimisation(steps=150, batch=len(cases), learning_rate=0.3)

        def loss(rng):
            return {"mole": F.binary_cross_entropy_with_logits(head(summaries), truth)}

        fit(job, "head", head, plan, loss)
        extractor.save_backbone()
        return TrainingResult(DermoscopyConfig())

    def served(self, run, settings, backbone):
        run.load("head", head := torch.nn.Linear(backbone.channels, 1))
        shape = 1 + backbone.grid**2, backbone.channels
        spec = GraphSpec(
            head,
            lambda tokens: head(tokens[:, 0]).sigmoid(),
            lambda count: {"tokens": torch.randn(count, *shape)},
            ["probability"],
        )
        return ServedGraphs({"head": spec})


def draw_phantoms(seeds, fps):
    def case(skin):
        label = Annotation(0, partial(skin.picture, 0), lesion=skin.truth()["mole"])
        return phantom_case(skin.seed, [label], is_stills=True)

    return Dataset([case(SkinPhantom(seed)) for seed in seeds])


def read_sheet(sheet, fps):
    def case(video, rows):
        mole = rows[0].need("mole", cells.one_of({True: cells.YES, False: cells.NO}))
        return video_case(sheet.patient(rows, video), video, fps, [Annotation(0, lesion=mole)])

    return Dataset([case(video, rows) for video, rows in sheet.recordings() if video])


class DermoscopyObservation(Observation):
    kind: Literal["dermoscopy"] = "dermoscopy"
    right: bool


def observe(analyser, case, options):
    result = analyser.analyse(Replay.of(case, 1), options).result
    right = (result.mole > 0.5) == case.has_lesion
    yield DermoscopyObservation(patient=pseudonym(case.patient), right=right)


def score(observations, bootstrap):
    right = [item.right for item in observations.items]
    return Measurements(counts={}, scores={"accuracy": bootstrap.mean(right)})


TASK = TrainingTask(
    recipe_class=f"{__name__}:DermoscopyRecipe",
    draw_phantoms=draw_phantoms,
    sheet=SheetReader(sheet_schema({"mole": "naevus"}, ["mole"]), read_sheet),
    index=None,
    public_datasets={},
    observe=observe,
    observe_also_live=None,
    observe_benchmark=None,
    score=score,
    headline={"accuracy": "Accuracy"},
    baselines={},
    ablations={},
    ablation_scores=(),
)
