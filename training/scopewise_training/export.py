"""Exports a finished run as a verified bundle, in int8 only if patients score as well with it."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import torch
from torch import nn

from scopewise_inference.bundle import Bundle, BundleError
from scopewise_inference.registry import open_analyser
from scopewise_inference.runtime import Runtime
from scopewise_models.backbones import Backbone
from scopewise_models.diffusion import BETA_END, BETA_START, TRAIN_STEPS
from scopewise_schemas.base import Schema, Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.manifest import (
    BUNDLE_FORMAT,
    MANIFEST_FILE,
    NAME_PATTERN,
    NEWEST_BUNDLE_FORMAT,
    OUTLINES_FORMAT,
    Graph,
    Manifest,
    Preprocessing,
    Schedule,
    TaskConfig,
)
from scopewise_training.bundle_runs import training_files, write_training_files
from scopewise_training.card import write_manifest_and_card
from scopewise_training.data.cases import Case, refuse
from scopewise_training.engine.backbones import (
    BACKBONE_NAME,
    backbone_spec,
    load_backbone,
    round_weights,
)
from scopewise_training.engine.checkpoints import Run
from scopewise_training.engine.graphs import ExportError, GraphSpec, compare, serialise
from scopewise_training.engine.static_int8 import write_static_int8
from scopewise_training.evaluation import observe, of_new_patients, summarise
from scopewise_training.tasks import TASKS
from scopewise_training.train import make_plan

VERSION_FORM = "%Y.%m.%d.%H%M%S"
LARGEST_LOSS = 0.01
"""The int8 backbone may lower a validation score by this much."""


class Exported(Schema):
    """Holds what `scopewise export` prints."""

    bundle: Path
    weights: str
    """It says how the backbone's weights are stored."""
    difference_from_torch: dict[str, float]
    validation_scores: dict[str, dict[str, float]]
    """It holds each score in fp32 and in int8, if they were compared."""


def export(run: Run, out: Path, name: str | None = None, int8_on: Sequence[Case] = ()) -> Exported:
    """Write a bundle, named after its folder by default.

    Its backbone is int8 if the run was trained and validated so, or if the cases `int8_on` score as
    well that way. The bundle appears whole or not at all, and an older one stays until then.
    """
    out = out.resolve()
    name = name or out.name
    check_name(name, "--name")
    replaced = _files_in(out)
    settings = TASKS[run.finished().record.task].recipe.check(run.record.settings).backbone
    backbone, scores = load_backbone(run, settings), {}
    has_linear = any(isinstance(layer, nn.Linear) for layer in backbone.modules())
    is_static = bool(int8_on) and not has_linear
    if is_static and not any(isinstance(layer, nn.Conv2d) for layer in backbone.modules()):
        raise InputError("--int8 speeds up linear layers and convolutions. This backbone has none.")
    rounded = bool(int8_on) or run.record.trained_in_int8

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".export-") as scratch:
        plain, draft = Path(scratch, "fp32", name), Path(scratch, "draft", name)
        if int8_on:
            differences = _write_bundle(plain, run, backbone, rounded=False)
        if is_static:
            write_static_int8(Bundle.open(plain), draft, int8_on)
        else:
            if int8_on:
                round_weights(backbone, settings.weight_bits)
            differences = _write_bundle(draft, run, backbone, rounded=rounded)
        if int8_on:
            scores = check_scores(plain, draft, int8_on)
        write_training_files(Bundle.open(draft), run, backbone)
        stale = replaced - {path.name for path in draft.iterdir()}
        out.mkdir(exist_ok=True)
        # The manifest goes last: until then, old hashes refuse the new graphs.
        for path in sorted(draft.iterdir(), key=lambda path: path.name == MANIFEST_FILE):
            shutil.move(path, out / path.name)
    for file in stale:
        (out / file).unlink(missing_ok=True)
    return Exported(
        bundle=out,
        weights="int8" if rounded else "fp32",
        difference_from_torch=differences,
        validation_scores=scores,
    )


def _write_bundle(folder: Path, run: Run, backbone: Backbone, *, rounded: bool) -> dict[str, float]:
    """Write and verify a bundle, and return each graph's difference from torch."""
    recipe = TASKS[run.record.task].recipe
    settings = recipe.check(run.record.settings)
    served = recipe.served(run, settings, backbone)
    specs, features = served.graphs, settings.backbone.features
    if not features:
        specs = {BACKBONE_NAME: backbone_spec(backbone, settings.backbone.clip), **specs}
    torch.manual_seed(0)
    folder.mkdir(parents=True)
    assert run.record.config is not None
    manifest = Manifest(
        format=_format_for(run.record.config),
        name=folder.name,
        version=datetime.now(UTC).strftime(VERSION_FORM),
        config=run.record.config,
        fps=settings.fps,
        preprocessing=Preprocessing(
            size=backbone.size,
            grid=backbone.grid,
            clip=settings.backbone.clip,
            feature_channels=features.channels if features else None,
        ),
        schedule=Schedule(
            train_steps=TRAIN_STEPS,
            beta_start=BETA_START,
            beta_end=BETA_END,
            steps=served.steps,
            samples=served.samples,
        ),
        graphs={
            role: _write_graph(folder, role, spec, rounded and role == BACKBONE_NAME)
            for role, spec in specs.items()
        },
        provenance=run.record.provenance,
        familiarity=run.record.familiarity,
    )
    write_manifest_and_card(folder, manifest)
    return _verify(folder, specs)


def _format_for(config: TaskConfig) -> int:
    if not getattr(config, "outlines", False):
        return BUNDLE_FORMAT
    return OUTLINES_FORMAT if config.task is Task.COLONOSCOPY else NEWEST_BUNDLE_FORMAT


def check_name(name: str, flag: str) -> None:
    """Refuse a name that no model may have. `flag` is the option that sets it."""
    if not re.fullmatch(NAME_PATTERN, name):
        raise InputError(
            f"A model's name has up to 64 letters, digits, dots and dashes. Use {flag}."
        )


def _files_in(out: Path) -> set[str]:
    """Return the files of the bundle that is to be replaced. Nothing but a bundle may be."""
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return set()
    try:
        graphs = {graph.file for graph in Bundle.open(out).manifest.graphs.values()}
    except BundleError as error:
        raise InputError("--out must be a new or empty folder, or a bundle to replace.") from error
    return graphs | {path.name for path in training_files(out)}


def _write_graph(folder: Path, role: str, spec: GraphSpec, rounded: bool) -> Graph:
    graph, content = serialise(role, spec, rounded=rounded)
    (folder / graph.file).write_bytes(content)
    return graph


def _verify(folder: Path, specs: dict[str, GraphSpec]) -> dict[str, float]:
    """Open the bundle as a server would, and compare what it runs with torch."""
    runtime, bundle = Runtime("cpu", precision="fp32"), Bundle.open(folder)
    open_analyser(folder, runtime)
    return {
        role: compare(role, spec, runtime.session(bundle, role)) for role, spec in specs.items()
    }


def validation_cases(run: Run, data: str | Sequence[str], layout: str | None = None) -> list[Case]:
    """Return the validation part of the run's own data, or the new patients of any other."""
    record = run.record
    if not TASKS[record.task].recipe.int8_scores:
        raise InputError(f"--int8 has no scores to check for {record.task}. Export without it.")
    plan = make_plan(record.task, data, record.preset, record.settings, layout=layout)
    refuse(plan.dataset.problems)
    if plan.record().data_sha256 == record.data_sha256:
        cases = plan.split.validation
    else:
        cases = of_new_patients(
            record.provenance, [c for c in plan.dataset.cases if c.part != "test"]
        )
    if not cases:
        raise InputError("--int8 needs validation patients, or ones that the run has not seen.")
    return cases


def check_scores(plain: Path, rounded: Path, cases: Sequence[Case]) -> dict[str, dict[str, float]]:
    """Compare the two bundles' `int8_scores` as a CPU serves them, and refuse a loss."""
    before, after = (_scores(folder, cases) for folder in (plain, rounded))
    if not before:
        raise InputError("--int8 needs validation patients both with and without a lesion.")
    for name, score in before.items():
        if round(score - after[name], 6) > LARGEST_LOSS:
            raise ExportError(
                f"int8 lowers the validation {name} from {score:.3f} to {after[name]:.3f}, and "
                f"{LARGEST_LOSS} is allowed. No bundle was written. Export without --int8."
            )
    return {name: {"fp32": score, "int8": after[name]} for name, score in before.items()}


def _scores(folder: Path, cases: Sequence[Case]) -> dict[str, float]:
    analyser = open_analyser(folder, Runtime("cpu"))
    scores = summarise(observe(analyser, cases, "validation", live=False)).scores
    guarded = TASKS[analyser.model.task].recipe.int8_scores
    return {name: scores[name] for name in guarded if name in scores}
