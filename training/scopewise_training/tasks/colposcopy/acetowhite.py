"""Trains the model that outlines acetowhite areas: a cervix finder, a map and a generator."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from scopewise_inference.reader import evenly_spaced
from scopewise_inference.tasks.colposcopy.findings import hour_logits, with_peak_added
from scopewise_inference.tasks.colposcopy.mapping import SIDE, enlarged
from scopewise_inference.tasks.colposcopy.preprocessing import FLIPS, REFERENCE
from scopewise_models.acetowhite import AcetowhiteMapper, CervixFinder, MapperEnsemble, hour_loss
from scopewise_models.backbones import Backbone
from scopewise_schemas.errors import InputError
from scopewise_schemas.manifest import ColposcopyConfig
from scopewise_training.calibration import (
    PICTURES_EACH,
    LesionPredictions,
    calibrate_lesions,
    fit_ood_summary,
    has_both_kinds,
    lesion_scores,
    patient_weights,
    weighted_quantile,
)
from scopewise_training.data.splits import held_out_groups
from scopewise_training.engine.cache import Column, MemmapCache
from scopewise_training.engine.checkpoints import Run, member_name
from scopewise_training.engine.features import FeatureExtractor
from scopewise_training.engine.graphs import GraphSpec
from scopewise_training.engine.job import Job
from scopewise_training.engine.loop import Losses, fit
from scopewise_training.engine.recipe import TrainingResult
from scopewise_training.methods.medvcr.ensemble import generator_graph, random_tokens
from scopewise_training.methods.medvcr.fine_tuning import cache_pictures
from scopewise_training.methods.medvcr.frames import DETAIL
from scopewise_training.methods.medvcr.inpainting import train_inpainting
from scopewise_training.tasks.colposcopy.settings import ColposcopySettings
from scopewise_training.tasks.colposcopy.views import MAP_SIDE, cache_views, cervix_pictures

FINDER, MAPPER = "cervix_finder", "acetowhite"
SENSITIVITY = 0.78
"""The threshold keeps this share of the pictures with a lesion. The best one for single hours would
mark over half of the normal cervices."""
LEFT_ALONE = 0.88
"""No lesion reaches `redraw_from` in this share of the calibration patients' normal pictures."""
UNCALIBRATED = {
    "uncalibrated": "This model had no held-out hours both with and without a lesion, so its "
    "probabilities and threshold are not calibrated."
}


@dataclass(frozen=True)
class _Views:
    """Holds the cached views, and their rows as pictures × views."""

    cache: MemmapCache
    extractor: FeatureExtractor
    inputs: Column
    rows: Tensor
    patients: np.ndarray
    device: torch.device

    def tokens(self, rows: Tensor) -> Tensor:
        with torch.no_grad():
            tokens: Tensor = self.extractor(self.inputs[rows])
        return tokens

    def read(self, name: str, rows: Tensor) -> Tensor:
        return self.cache.column(name)[rows].to(self.device)


def train_acetowhite(
    job: Job, settings: ColposcopySettings, config: ColposcopyConfig
) -> TrainingResult:
    cases, count = job.split.seen, settings.views.count
    extractor, cache = FeatureExtractor(job), cache_views(job, cases, settings.views)
    if not len(cache):
        raise InputError("The training and validation patients need labelled acetic pictures.")
    patients = np.repeat([case.patient for case in cases], np.diff(cache.starts) // count)
    rows = torch.arange(len(cache)).view(-1, count)
    views = _Views(cache, extractor, extractor.inputs(cache), rows, patients, job.device)
    _train_finder(job, settings, views)
    predictions: list[LesionPredictions] = []
    for number, held_out in enumerate(held_out_groups(job.split, settings.members)):
        predictions += _train_mapper(job, settings, views, number, np.isin(patients, [*held_out]))
    extractor.save_backbone()
    sides = (
        cache_pictures(
            job, side, cervix_pictures, key="cervix", side=DETAIL * settings.generator.size
        )
        for side in (job.split.train, job.split.validation)
    )
    train_inpainting(job, settings, *sides)

    firsts = {patient: rows[patients == patient, 0] for patient in dict.fromkeys(patients.tolist())}
    signatures = [
        extractor.signatures(views.inputs, own[sorted(evenly_spaced(len(own), PICTURES_EACH))])
        for own in firsts.values()
    ]
    hours = cache.column("hours")[rows[:, 0]].sum(0).tolist()
    return TrainingResult(
        _with_redraw_level(
            calibrate_lesions(config, predictions, sensitivity=SENSITIVITY), predictions
        ),
        fit_ood_summary([*firsts], signatures),
        lesion_scores(predictions),
        class_counts={str(hour): n for hour, n in enumerate(hours, 1)} | {"all": len(rows)},
        caveats={} if has_both_kinds(predictions) else UNCALIBRATED,
    )


def _with_redraw_level(
    config: ColposcopyConfig, predictions: list[LesionPredictions]
) -> ColposcopyConfig:
    """Set `redraw_from`, given the logits that `config` calibrates."""
    if not (normal := [one for one in predictions if not one.truth.any()]):
        return config
    peaks = expit(config.scale * np.array([one.logits.max() for one in normal]) + config.shift)
    weights = patient_weights([one.patient for one in normal], [1] * len(normal))
    return config.model_copy(
        update={"redraw_from": round(weighted_quantile(peaks, LEFT_ALONE, weights), 3)}
    )


def acetowhite_graphs(
    run: Run, settings: ColposcopySettings, backbone: Backbone
) -> dict[str, GraphSpec]:
    run.load(FINDER, finder := CervixFinder(backbone.channels, backbone.grid, settings.os_finder))
    members = [
        AcetowhiteMapper(backbone.channels, settings.mapper, REFERENCE)
        for _ in range(settings.members)
    ]
    for number, member in enumerate(members):
        run.load(member_name(MAPPER, number), member)
    mapper, size = MapperEnsemble(members), settings.backbone.size

    def tokens(_: int) -> dict[str, Tensor]:
        return {"tokens": random_tokens(backbone)}

    def with_picture(length: int) -> dict[str, Tensor]:
        return tokens(length) | {"pictures": torch.rand(1, 3, size, size)}

    return {
        "generator": generator_graph(run, settings),
        "cervix": GraphSpec(finder, finder, tokens, ["cervix", "centre"]),
        "acetowhite": GraphSpec(mapper, mapper, with_picture, ["logits"]),
    }


def _train_finder(job: Job, settings: ColposcopySettings, views: _Views) -> None:
    """Train the cervix finder, on wide views as often as on close ones.

    A part that has no label keeps the earlier model's weights, or else learns the cache's defaults.
    """
    extractor, plan = views.extractor, settings.os_training
    job.seed(FINDER)
    finder = CervixFinder(extractor.channels, extractor.grid, settings.os_finder).to(job.device)
    extractor.measure(finder, views.inputs, views.rows.flatten())
    job.warm_start(FINDER, finder)
    known = {}
    for part in ("cervix", "os"):
        is_labelled = views.cache.load(f"has_{part}")
        is_kept = not is_labelled.any() and job.earlier is not None and job.earlier.has(FINDER)
        known[part] = is_labelled | (not is_labelled.any() and not is_kept)
        finder.get_submodule(part).requires_grad_(not is_kept)
    centres = views.cache.load("os")
    known["os"] &= ((centres >= 0) & (centres <= 1)).all(1)
    odds = torch.ones(views.rows.shape)
    odds[:, -settings.views.wide :] = settings.views.count / settings.views.wide - 1

    def loss(_: np.random.Generator) -> Losses:
        losses = {}
        for part in (part for part in known if known[part].any()):
            rows = torch.multinomial(odds.flatten() * known[part], plan.batch, replacement=True)
            tokens, labels = views.tokens(rows), views.read(part, rows)
            losses[part] = (
                finder.os.loss(tokens, labels)
                if part == "os"
                else finder.cervix_loss(tokens, labels / 255)
            )
        return losses

    if any(one.any() for one in known.values()):
        fit(job, FINDER, finder, plan, loss)
    else:
        job.save(FINDER, finder.state_dict())


def _train_mapper(
    job: Job, settings: ColposcopySettings, views: _Views, number: int, is_held_out: np.ndarray
) -> list[LesionPredictions]:
    """Train one member of the ensemble, and return its hours for the held-out patients."""
    name, plan = member_name(MAPPER, number), settings.mapper_training
    learned = views.rows[~is_held_out, : -settings.views.wide].flatten()
    if not len(learned):
        raise InputError("Too few patients have labelled acetic pictures.")
    job.seed(name)
    mapper = AcetowhiteMapper(views.extractor.channels, settings.mapper, REFERENCE).to(job.device)
    views.extractor.measure(mapper, views.inputs, learned)
    job.warm_start(name, mapper)

    def errors(rows: Tensor) -> Losses:
        pictures, cervix = views.read("picture", rows) / 255, views.read("cervix", rows) / 255
        logits, area = mapper(views.tokens(rows), pictures), cervix * views.read("area", rows) / 255
        return {
            "area": mapper.area_loss(logits, pictures, area, views.read("has_area", rows)),
            "hours": hour_loss(
                logits, views.read("sectors", rows) * (cervix > 0.3), views.read("hours", rows)
            ),
        }

    def validate() -> dict[str, float]:
        rows = views.rows[is_held_out, 0]
        total = sum(len(part) * sum(errors(part).values()) for part in rows.split(plan.batch))
        return {"loss": float(total) / len(rows)}

    fit(
        job,
        name,
        mapper,
        plan,
        lambda _: errors(learned[torch.randint(len(learned), (plan.batch,))]),
        validate=validate if is_held_out.any() else None,
    )
    return [_predictions(mapper, views, int(picture)) for picture in np.flatnonzero(is_held_out)]


@torch.no_grad()
def _predictions(mapper: AcetowhiteMapper, views: _Views, picture: int) -> LesionPredictions:
    """Return a picture's hours as a server finds them, given its labelled cervix and os."""
    rows = views.rows[picture, : len(FLIPS)]
    maps = mapper(views.tokens(rows), views.read("picture", rows) / 255)[:, 0].cpu().numpy()
    logits = enlarged(np.mean([flip.pixels(one) for flip, one in zip(FLIPS, maps, strict=True)], 0))
    sectors, cervix, hours = (
        views.cache.column(name)[rows[:1]][0].numpy() for name in ("sectors", "cervix", "hours")
    )
    in_view = (sectors * (cervix > 127))[0].repeat(SIDE // MAP_SIDE, 0).repeat(SIDE // MAP_SIDE, 1)
    return LesionPredictions(
        views.patients[picture], hours, hour_logits(with_peak_added(logits, in_view > 0), in_view)
    )
