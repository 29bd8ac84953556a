"""Resolves and checks a training's plan, and runs it to a finished run."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from rich.progress import Progress

from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.manifest import Provenance
from scopewise_training.data.cases import Case, Dataset, refuse
from scopewise_training.data.phantoms import SYNTHETIC_ONLY, TRAINING_SEEDS
from scopewise_training.data.splits import Split, split_cases
from scopewise_training.engine.backbones import (
    PRETRAINED_NAME,
    build_backbone,
    is_known,
    misfit,
    trains_in_int8,
)
from scopewise_training.engine.checkpoints import RECORD_FILE, Run, RunRecord
from scopewise_training.engine.distributed import accelerator
from scopewise_training.engine.job import Job
from scopewise_training.engine.weight_files import WeightsNotFoundError, described
from scopewise_training.settings import (
    DINOV2,
    FEATURES,
    PATCHES,
    About,
    BackboneSettings,
    SplitSettings,
    TrainingSettings,
    current_spelling,
)
from scopewise_training.sources import PHANTOM, open_datasets
from scopewise_training.tasks import TASKS

NO_PICTURES = "DATA holds precomputed features, so no backbone, augmentation or generator is used."
UNTRAINED_BACKBONE = {
    "untrained_trunk": "Part of this model's encoder has random weights. Its answers show only "
    "that it runs."
}


@dataclass(frozen=True)
class Plan:
    """Holds a training, resolved before any picture has been decoded."""

    task: Task
    preset: str
    settings: TrainingSettings
    dataset: Dataset
    earlier: Run | None = None
    """Training starts from this run's weights."""
    missing_weights: str | None = None
    """It says why `backbone.weights` was not found. A run that has its own copy still resumes."""

    @cached_property
    def split(self) -> Split:
        return split_cases(self.dataset.cases, self.settings.split)

    def changed(self, overrides: Mapping[str, Any]) -> "Plan":
        """Return the same plan with other settings."""
        settings = TASKS[self.task].recipe.check(self.settings.model_dump(), overrides)
        return replace(self, settings=settings)

    def problems(self) -> list[str]:
        """List every reason why this can't be trained."""
        split = self.settings.split
        found = [*self.dataset.problems, *self.split.problems(split)]
        if self.split.train:
            found += TASKS[self.task].recipe.problems(self.dataset, self.split, self.settings)
        is_few = 1 < self.settings.members > len({case.patient for case in self.split.seen})
        if is_few and not (self.earlier and TASKS[self.task].recipe.tunes_on_few_patients):
            found.append("There are fewer training patients than members. Lower `members`.")
        if self.settings.members > 1 and (split.validation_patients or split.validation_centres):
            found.append("An ensemble learns from its validation patients too. Set members=1.")
        found += _feature_problems(self.settings.backbone, self.dataset)
        if not is_known(self.settings.backbone.name):
            found.append("backbone.name is neither one of ours nor a model that timm knows.")
        elif problem := self.missing_weights or self._weights_problem():
            found.append(problem)
        return found

    def resuming(self, out: Path) -> "Plan":
        """Return the plan with the backbone of the run in `out`, if the weights' file is gone."""
        if not (self.missing_weights and (out / RECORD_FILE).exists()):
            return self
        run = Run.open(out)
        kept = current_spelling(run.record.settings)["backbone"]
        if not (kept.get("weights_sha256") and (run.has(PRETRAINED_NAME) or run.record.config)):
            return self
        found = {key: kept[key] for key in ("name", "weights_sha256", "vit", "mean", "std")}
        return replace(self.changed({"backbone": found | {"weights": ""}}), missing_weights=None)

    def _weights_problem(self) -> str | None:
        if not (backbone := self.settings.backbone).weights:
            return None
        before = self.earlier and current_spelling(self.earlier.record.settings)["backbone"]
        if before and before.get("weights_sha256") != backbone.weights_sha256:
            return "--from brings its own backbone. Leave out backbone.weights, or --from."
        return misfit(backbone)

    def summary(self) -> dict[str, Any]:
        """Return what `scopewise train` prints about the plan."""
        return {
            "task": self.task,
            "preset": self.preset,
            "dataset": self.dataset.name,
            "device": accelerator().device.type,
            "processes": accelerator().num_processes,
            "settings": self.settings.stored(),
            "split": {side: self._counts(cases) for side, cases in vars(self.split).items()},
            "notes": self.dataset.notes,
        }

    def patients(self) -> dict[str, list[str]]:
        return {
            side: sorted({c.patient for c in cases}) for side, cases in vars(self.split).items()
        }

    def record(self) -> RunRecord:
        """Return the record that the run starts with."""
        sides = [[(c.patient, c.digest) for c in cases] for cases in vars(self.split).values()]
        data = (sides, self.dataset.phases, self.dataset.timelines)
        return RunRecord(
            task=self.task,
            preset=self.preset,
            settings=self.settings.stored(),
            data_sha256=hashlib.sha256(repr(data).encode()).hexdigest(),
            started_from=self.earlier.record.sha256 if self.earlier else None,
            processes=accelerator().num_processes,
            trained_in_int8=trains_in_int8(self.settings.backbone, accelerator().device),
            provenance=self._provenance(),
        )

    def _counts(self, cases: list[Case]) -> dict[str, Any]:
        classes = Counter(name for case in cases for name in TASKS[self.task].recipe.classes(case))
        return {
            "patients": len({case.patient for case in cases}),
            "recordings": len(cases),
            "classes": dict(sorted(classes.items())),
        }

    def _provenance(self) -> Provenance:
        about, backbone, seen = self.settings.about, self.settings.backbone, self.split.seen
        counted = f"{len(seen)} recordings of {len({case.patient for case in seen})} patients"
        trained_on = f"{about.trained_on} ({counted})" if about.trained_on else counted
        fingerprints = {case.fingerprint for case in seen}
        caveats = self.dataset.caveats | TASKS[self.task].recipe.caveats(self.settings)
        learns_whole = backbone.tuned == "all" or backbone.decoder
        if not backbone.pretrained and not learns_whole and backbone.name != PATCHES:
            caveats |= UNTRAINED_BACKBONE
        licence, credit = about.licence, about.credit
        if self.earlier:
            before = self.earlier.record.provenance
            licence, credit = _carried(licence, before.licence), _carried(credit, before.credit)
            trained_on += f", after {before.trained_on}"
            fingerprints.update(before.seen)
            caveats = {
                c: m
                for c, m in before.caveats.items()
                if c not in (*SYNTHETIC_ONLY, "uncalibrated")
            } | caveats
        return Provenance(
            trained_on=trained_on,
            intended_use=about.intended_use,
            licence=licence,
            credit=credit,
            limits=about.limits,
            caveats=caveats,
            seen=sorted(fingerprints),
        )


def _carried(own: str, inherited: str) -> str:
    """Keep the licence or the credit of the model that training started from, beside a new one."""
    if inherited in own or inherited == About().licence:
        return own
    return f"{own.rstrip('. ')}. The model that it started from: {inherited}"


def _feature_problems(backbone: BackboneSettings, dataset: Dataset) -> Iterator[str]:
    if dataset.features and backbone.name != FEATURES:
        yield "Precomputed features leave no backbone to choose."
    if not dataset.features and (backbone.name == FEATURES or backbone.features):
        yield "These settings are for precomputed features, and DATA holds pictures."


def make_plan(
    task: Task,
    data: str | Sequence[str],
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    layout: str | None = None,
    earlier: Run | None = None,
) -> Plan:
    """Resolve the settings and open the data.

    Without a preset, a fine-tuning takes the settings of the `earlier` run.
    """
    if earlier and earlier.finished().record.task != task:
        raise InputError(f"The --from run is for {earlier.record.task}.")
    recipe, sets = TASKS[task].recipe, [data] if isinstance(data, str) else list(data)
    name = preset or (
        earlier.record.preset if earlier else PHANTOM if sets == [PHANTOM] else "starter"
    )
    chosen, inherited = recipe.preset(name), {}
    if earlier:
        inherited = {} if preset else earlier.record.settings | {"split": chosen["split"]}
        if not preset and earlier.record.has_decoder:  # It has one member, which they calibrate.
            inherited["split"] = SplitSettings().model_dump()
        before = current_spelling(earlier.record.settings)["backbone"]
        if preset and before["name"] == chosen["backbone"]["name"] == DINOV2:
            inherited["backbone"] = {
                "size": before["size"]
            }  # Its position embeddings fit no other.
        # A licence binds what is derived from a model, but the data is new.
        terms = earlier.record.provenance.model_dump(include={"intended_use", "licence", "credit"})
        inherited["about"] = terms | {"trained_on": "", "limits": ""}
    settings = recipe.check(chosen, inherited, overrides or {})
    seeds = range(TRAINING_SEEDS, TRAINING_SEEDS + settings.phantoms)
    dataset = open_datasets(task, sets, settings.fps, name=layout, phantom_seeds=seeds)
    if dataset.features:
        settings = recipe.check(settings.model_dump(), settings.changes_for(dataset.features))
        dataset = replace(dataset, notes=[*dataset.notes, NO_PICTURES])
    plan = Plan(task, name, settings, dataset, earlier)
    if not settings.backbone.weights:
        return plan
    try:
        return plan.changed({"backbone": described(settings.backbone)})
    except WeightsNotFoundError as error:
        return replace(plan, missing_weights=str(error))


def train(
    plan: Plan,
    out: Path,
    progress: Progress,
    cache: Path | None = None,
    finished_stages: Mapping[str, Run] | None = None,
) -> Run:
    """Train, or resume the run in `out`.

    `finished_stages` names runs that have trained a stage just as this one would.
    """
    plan = plan.resuming(out)
    refuse(plan.problems())
    record, recipe = plan.record(), TASKS[plan.task].recipe
    with accelerator().main_process_first():
        run = Run.start(out, record, recipe.check(recipe.preset(plan.preset)).stored())
        for name, source in (finished_stages or {}).items():
            if source.has(name) and not run.has(name):
                run.write(name, source.read(name))
        if plan.settings.backbone.weights and not (run.record.config or run.has(PRETRAINED_NAME)):
            torch.manual_seed(plan.settings.seed)  # A decoder's weights are new.
            run.write(PRETRAINED_NAME, build_backbone(plan.settings.backbone).state_dict())
    if run.record.config is None:
        # A run from an earlier release lacks some settings, whose defaults do as that one did.
        plan = replace(plan, settings=recipe.check(run.record.settings))
        cache = cache or out / "cache"
        job = Job(run, plan.dataset, plan.split, plan.settings, cache, progress, plan.earlier)
        with _tiny_numbers_as_zero():
            trained = recipe.train(job, plan.settings)
        run.finish(**vars(trained))
        if accelerator().is_main_process:
            run.save()
            run.remove(PRETRAINED_NAME)
    accelerator().wait_for_everyone()
    return run


@contextmanager
def _tiny_numbers_as_zero() -> Iterator[None]:
    """Flush denormals, which slow a CPU severalfold. Left on, this would change served p-values."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
