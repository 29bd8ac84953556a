"""Opens each fold's bundle, beside the patients that it has and has not seen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from scopewise_inference.analyser import Analyser, Analysis
from scopewise_inference.reader import evenly_spaced
from scopewise_inference.registry import open_analyser
from scopewise_inference.runtime import Runtime
from scopewise_schemas.options import Options
from scopewise_training.data.cases import Case, CaseSample
from scopewise_training.evaluation import of_new_patients
from scopewise_training.metrics.observations import Replay
from scopewise_training.sources import open_dataset


@dataclass(frozen=True)
class Fold:
    analyser: Analyser
    unseen: list[Case]

    def analyse_alone(self, sample: CaseSample) -> Analysis:
        stage, side = sample.annotation.stage, sample.annotation.side
        options = Options(stages=[stage] if stage else None, sides=[side] if side else None)
        return self.analyser.analyse(Replay([sample], is_stills=True), options)


def open_folds(folder: Path, data: str) -> list[Fold]:
    """Open the folds of a cross-validation, or one bundle as a single fold."""
    runtime, bundles = Runtime(), sorted(folder.glob("fold-*/bundle")) or [folder]
    analysers = [open_analyser(bundle, runtime) for bundle in bundles]
    manifest = analysers[0].manifest
    cases = open_dataset(manifest.task, data, manifest.fps).sound().cases
    return [Fold(one, of_new_patients(one.manifest.provenance, cases)) for one in analysers]


def some_samples(cases: Sequence[Case], each: int) -> Iterator[CaseSample]:
    """Yield usable samples, evenly spaced in each case."""
    for case in cases:
        yield from case.usable(evenly_spaced(case.count_steps(), each))
