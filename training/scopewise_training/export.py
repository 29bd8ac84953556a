"""From a finished run to a verified bundle."""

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
from scopewise_models.backbones import Trunk
from scopewise_models.diffusion import BETA_END, BETA_START, TRAIN_STEPS
from scopewise_schemas.base import Schema
from scopewise_schemas.errors import InputError
from scopewise_schemas.manifest import (
    MANIFEST_FILE,
    NAME_PATTERN,
    Graph,
    Manifest,
    Preprocessing,
    Schedule,
)
from scopewise_training.card import write_manifest_and_card
from scopewise_training.datasets.cases import Case
from scopewise_training.graphs import GraphSpec, compare, serialise
from scopewise_training.int8 import check_scores
from scopewise_training.run import Run
from scopewise_training.tasks import RECIPES
from scopewise_training.trunks import load_trunk, round_weights, trunk_spec

VERSION_FORM = "%Y.%m.%d.%H%M%S"


class Exported(Schema):
    bundle: Path
    weights: str
    """How the trunk's are stored."""
    difference_from_torch: dict[str, float]
    validation_scores: dict[str, dict[str, float]]
    """In fp32 and in int8, if they were compared."""


def export(run: Run, out: Path, name: str | None = None, int8_on: Sequence[Case] = ()) -> Exported:
    """Write a bundle, named after its folder by default.

    Its trunk is int8 if the run was trained and validated so, or if the cases `int8_on` score as
    well that way. The bundle appears whole or not at all, and an older one stays until then.
    """
    out = out.resolve()
    name = name or out.name
    check_name(name, "--name")
    replaced = _graphs_in(out)
    settings = RECIPES[run.finished().record.task].check(run.record.settings).trunk
    trunk, scores = load_trunk(run, settings), {}
    if int8_on and not any(isinstance(layer, nn.Linear) for layer in trunk.modules()):
        raise InputError("--int8 speeds up linear layers, and this trunk has none.")
    rounded = bool(int8_on) or run.record.trained_in_int8
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".export-") as scratch:
        plain, draft = Path(scratch, "fp32", name), Path(scratch, "draft", name)
        if int8_on:
            _write_bundle(plain, run, trunk, rounded=False)
            round_weights(trunk)
        differences = _write_bundle(draft, run, trunk, rounded=rounded)
        if int8_on:
            scores = check_scores(plain, draft, int8_on)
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


def _write_bundle(folder: Path, run: Run, trunk: Trunk, *, rounded: bool) -> dict[str, float]:
    """Gives each graph's difference from torch."""
    recipe = RECIPES[run.record.task]
    settings, served = recipe.check(run.record.settings), recipe.served(run, trunk)
    specs = {"trunk": trunk_spec(trunk, settings.trunk.clip), **served.graphs}
    torch.manual_seed(0)
    folder.mkdir(parents=True)
    assert run.record.config is not None
    manifest = Manifest(
        name=folder.name,
        version=datetime.now(UTC).strftime(VERSION_FORM),
        config=run.record.config,
        fps=settings.fps,
        preprocessing=Preprocessing(size=trunk.size, grid=trunk.grid, clip=settings.trunk.clip),
        schedule=Schedule(
            train_steps=TRAIN_STEPS,
            beta_start=BETA_START,
            beta_end=BETA_END,
            steps=served.steps,
            samples=served.samples,
        ),
        graphs={
            role: _write_graph(folder, role, spec, rounded and role == "trunk")
            for role, spec in specs.items()
        },
        provenance=run.record.provenance,
        familiarity=run.record.familiarity,
    )
    write_manifest_and_card(folder, manifest)
    return _verify(folder, specs)


def check_name(name: str, flag: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        raise InputError(
            f"A model's name has up to 64 letters, digits, dots and dashes. Use {flag}."
        )


def _graphs_in(out: Path) -> set[str]:
    """The files of the bundle that is to be replaced. Nothing but a bundle may be."""
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return set()
    try:
        return {graph.file for graph in Bundle.open(out).manifest.graphs.values()}
    except BundleError as error:
        raise InputError("--out must be a new or empty folder, or a bundle to replace.") from error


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
