"""Measures what Eq. 12 adds in colposcopy and mammography, as `benchmarks.second_look` does.

The most suspicious area is redrawn and read again, and the fall of its logits is added to them,
times a weight. The paper's weight is 1. Another is fitted on half of the patients at a time, and
scored on the other half. Both looks are unflipped, to save time.
"""

import zlib
from collections.abc import Iterator

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.second_look import WEIGHTS, blurred, flat
from benchmarks.starters.folds import Fold, some_samples
from scopewise_inference.reader import evenly_spaced
from scopewise_inference.tasks.colposcopy.findings import hour_logits, with_peak_added
from scopewise_inference.tasks.colposcopy.outlines import AcetowhiteAnalyser
from scopewise_inference.tasks.colposcopy.preprocessing import FLIPS
from scopewise_inference.tasks.mammography.candidates import breast_logit, find_candidates
from scopewise_inference.tasks.mammography.masses import MassAnalyser, region_of
from scopewise_media.clock import Dial
from scopewise_schemas.options import Options
from scopewise_training.data.cases import CaseSample
from scopewise_training.tasks.colposcopy.data import marked_hours

CASES = 120
LEAST_REDRAWN = 0.03
"""This share of a cervix is redrawn, where less of it reaches the threshold."""
REDRAWS = ("a constant", "a blur", "the generator")


def measure(folds: list[Fold]) -> dict[str, dict[str, float]]:
    rows = []
    for fold in folds:
        look = _cervix if isinstance(fold.analyser, AcetowhiteAnalyser) else _breast
        for number in sorted(evenly_spaced(len(fold.unseen), CASES)):
            half = zlib.crc32(fold.unseen[number].patient.encode()) % 2
            for sample in some_samples([fold.unseen[number]], 1):
                rows += [(half, *row) for row in look(fold.analyser, sample)]
    half, truth, observed, *again = np.array(rows, float).T
    figures = {"nothing": {"labels": len(truth), "AUC": roc_auc_score(truth, observed)}}
    for name, benign in zip(REDRAWS, again, strict=True):
        fall = observed - benign
        fitted = [
            _best_weight(*(one[half != own] for one in (truth, observed, fall))) for own in (0, 1)
        ]
        # Each half has its own scale then, so the halves are ranked apart.
        figures[name] = {
            "AUC at weight 1": roc_auc_score(truth, observed + fall),
            "gain at the fitted weight": np.mean(
                [
                    _gain(*(one[half == own] for one in (truth, observed, fall)), fitted[own])
                    for own in (0, 1)
                ]
            ),
            "mean fitted weight": np.mean(fitted),
        }
    return {
        name: {key: round(float(value), 3) for key, value in row.items()}
        for name, row in figures.items()
    }


def _gain(truth: np.ndarray, observed: np.ndarray, fall: np.ndarray, weight: float) -> float:
    return roc_auc_score(truth, observed + weight * fall) - roc_auc_score(truth, observed)


def _best_weight(truth: np.ndarray, observed: np.ndarray, fall: np.ndarray) -> float:
    return max(WEIGHTS, key=lambda weight: _gain(truth, observed, fall, weight))


def _cervix(analyser: AcetowhiteAnalyser, sample: CaseSample) -> Iterator[tuple[float, ...]]:
    """Yield each hour's label and logit, and its logit after each kind of redrawing."""
    picture, mapper = sample.frame.picture, analyser.mapper
    mapped = mapper.map(picture)
    highest = mapped.logits >= np.quantile(mapped.logits[mapped.cervix], 1 - LEAST_REDRAWN)
    area = analyser.read(mapped, sample.frame, Options()).area | (highest & mapped.cervix)
    region, drawn = (
        mapped.spread(area.astype(np.float32)) > 0.5,
        analyser.redraw(picture, mapped, area, Options()),
    )
    pictures = (
        picture,
        flat(picture, region),
        blurred(picture, region),
        picture if drawn is None else drawn,
    )
    dial = Dial(mapped.centre)
    looks = (
        mapper.map_within(one, mapped.box, mapped.cervix, FLIPS[:1]).logits for one in pictures
    )
    hours = (
        hour_logits(with_peak_added(logits, mapped.cervix), mapped.sectors(dial))
        for logits in looks
    )
    yield from zip(marked_hours(sample.mask(), dial), *hours, strict=True)


def _breast(analyser: MassAnalyser, sample: CaseSample) -> Iterator[tuple[float, ...]]:
    """Yield a breast's label and its best candidate's logit, before and after each redrawing."""
    picture, config = sample.frame.picture, analyser.config
    breast = analyser.prepare(picture)
    maps = analyser.maps(breast, flips=[()])

    def logit_of(candidate) -> float:
        return breast_logit([candidate], config.mass_scale, config.mass_shift)

    best = max(find_candidates(maps, breast.tissue), key=logit_of)
    region = region_of([best], breast, picture)
    column, row = (
        (best.centre * maps.shape[1] / len(breast.grey)).astype(int).clip(0, maps.shape[1] - 1)
    )
    pictures = (
        flat(picture, region),
        blurred(picture, region),
        analyser.redraw(picture, region, Options()),
    )
    cells = (analyser.maps(analyser.prepare(one), flips=[()])[:, row, column] for one in pictures)
    again = (
        logit_of(best._replace(mass_logit=cell[0], malignancy_logit=cell[-1])) for cell in cells
    )
    yield bool(sample.annotation.lesion), logit_of(best), *again
