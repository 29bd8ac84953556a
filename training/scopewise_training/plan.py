"""A training, resolved and checked, before any picture has been decoded."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.manifest import Provenance
from scopewise_training.datasets.cases import Case, Dataset
from scopewise_training.datasets.phantoms import SYNTHETIC_ONLY, TRAINING_SEEDS
from scopewise_training.datasets.sources import PHANTOM, open_dataset
from scopewise_training.datasets.split import Split, split_cases
from scopewise_training.run import Run, RunRecord
from scopewise_training.settings import PATCHES, Settings, merged
from scopewise_training.tasks import RECIPES
from scopewise_training.team import team
from scopewise_training.trunks import is_known, trains_in_int8

UNTRAINED_TRUNK = {
    "untrained_trunk": "Part of this model's encoder has random weights. Its answers show only "
    "that it runs."
}


@dataclass(frozen=True)
class Plan:
    task: Task
    preset: str
    settings: Settings
    dataset: Dataset
    earlier: Run | None = None
    """The run to fine-tune."""

    @cached_property
    def split(self) -> Split:
        return split_cases(self.dataset.cases, self.settings.split)

    def changed(self, overrides: Mapping[str, Any]) -> "Plan":
        settings = RECIPES[self.task].check(merged(self.settings.model_dump(), overrides))
        return replace(self, settings=settings)

    def problems(self) -> list[str]:
        found = [*self.dataset.problems, *self.split.problems(self.settings.split)]
        if self.split.train:
            found += RECIPES[self.task].problems(self.dataset, self.split, self.settings)
        if 1 < self.settings.members > len({case.patient for case in self.split.seen}):
            found.append("There are fewer training patients than members. Lower `members`.")
        if not is_known(self.settings.trunk.name):
            found.append("trunk.name is neither one of ours nor a model that timm knows.")
        return found

    def summary(self) -> dict[str, Any]:
        return {
            "task": self.task,
            "preset": self.preset,
            "dataset": self.dataset.name,
            "device": team().device.type,
            "processes": team().num_processes,
            "settings": self.settings.model_dump(mode="json"),
            "split": {side: self._census(cases) for side, cases in vars(self.split).items()},
            "notes": self.dataset.notes,
        }

    def patients(self) -> dict[str, list[str]]:
        return {
            side: sorted({c.patient for c in cases}) for side, cases in vars(self.split).items()
        }

    def record(self) -> RunRecord:
        sides = [[(c.patient, c.digest) for c in cases] for cases in vars(self.split).values()]
        data = (sides, self.dataset.phases, self.dataset.timelines)
        return RunRecord(
            task=self.task,
            preset=self.preset,
            settings=self.settings.model_dump(mode="json"),
            data_sha256=hashlib.sha256(repr(data).encode()).hexdigest(),
            started_from=self.earlier.record.sha256 if self.earlier else None,
            processes=team().num_processes,
            trained_in_int8=trains_in_int8(self.settings.trunk, team().device),
            provenance=self._provenance(),
        )

    def _census(self, cases: list[Case]) -> dict[str, Any]:
        classes = Counter(name for case in cases for name in RECIPES[self.task].classes(case))
        return {
            "patients": len({case.patient for case in cases}),
            "recordings": len(cases),
            "classes": dict(sorted(classes.items())),
        }

    def _provenance(self) -> Provenance:
        about, trunk, seen = self.settings.about, self.settings.trunk, self.split.seen
        counted = f"{len(seen)} recordings of {len({case.patient for case in seen})} patients"
        trained_on = f"{about.trained_on} ({counted})" if about.trained_on else counted
        fingerprints = {case.fingerprint for case in seen}
        caveats = self.dataset.caveats | RECIPES[self.task].caveats(self.settings)
        if not trunk.pretrained and trunk.tuned != "all" and trunk.name != PATCHES:
            caveats |= UNTRAINED_TRUNK
        if self.earlier:
            before = self.earlier.record.provenance
            trained_on += f", after {before.trained_on}"
            fingerprints.update(before.seen)
            caveats = {c: m for c, m in before.caveats.items() if c not in SYNTHETIC_ONLY} | caveats
        return Provenance(
            trained_on=trained_on,
            intended_use=about.intended_use,
            licence=about.licence,
            credit=about.credit,
            limits=about.limits,
            caveats=caveats,
            seen=sorted(fingerprints),
        )


def make_plan(
    task: Task,
    data: str,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    layout: str | None = None,
    earlier: Run | None = None,
) -> Plan:
    """Without a preset, a fine-tuning takes the settings of the `earlier` run."""
    if earlier and earlier.finished().record.task != task:
        raise InputError(f"The --from run is for {earlier.record.task}.")
    recipe = RECIPES[task]
    name = preset or (
        earlier.record.preset if earlier else PHANTOM if data == PHANTOM else "starter"
    )
    chosen = recipe.preset(name)
    if earlier:
        inherited = {} if preset else earlier.record.settings | {"split": chosen["split"]}
        # A licence binds what is derived from a model, but the data is new.
        about = earlier.record.settings["about"] | {"trained_on": "", "limits": ""}
        chosen = merged(chosen, inherited | {"about": about})
    settings = recipe.check(merged(chosen, overrides or {}))
    seeds = range(TRAINING_SEEDS, TRAINING_SEEDS + settings.phantoms)
    dataset = open_dataset(task, data, settings.fps, name=layout, phantom_seeds=seeds)
    return Plan(task, name, settings, dataset, earlier)
