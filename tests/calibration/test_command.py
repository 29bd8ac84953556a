import json
import shutil
from dataclasses import replace

import pytest
from rich.progress import Progress

from scopewise import SHIPPED_BUNDLES
from scopewise_inference.bundle import Bundle
from scopewise_inference.runtime import Runtime
from scopewise_schemas.base import Task
from scopewise_training.refit import refit
from scopewise_training.sources import draw_phantoms


def spoiled(task, folder, **config):
    """A phantom bundle as it might be in another clinic: its ranking holds, and no more."""
    copy = shutil.copytree(SHIPPED_BUNDLES / f"{task}-phantom", folder / "bundle")
    manifest = json.loads((copy / "manifest.json").read_text())
    manifest["config"] |= config
    manifest["provenance"]["seen"] = []
    manifest["familiarity"]["limit"] = 0
    (copy / "manifest.json").write_text(json.dumps(manifest))
    return copy


def test_a_bundle_is_mended_in_place_and_its_graphs_and_old_manifest_stay(scopewise, tmp_path):
    folder = spoiled("mammography", tmp_path, scale=0.3, shift=3)
    before = Bundle.open(folder)

    printed = scopewise("calibrate", folder, "phantom", "--phantoms", 10).json

    was, now = printed["before"]["scores"], printed["after"]["scores"]
    after = Bundle.open(folder).manifest
    assert now["calibration_error"] < was["calibration_error"] / 2
    assert now["specificity"] > was["specificity"]
    assert now["unfamiliar_results"] < 0.4 < was["unfamiliar_results"]
    assert (after.graphs, after.scores) == (before.manifest.graphs, now)
    assert next(folder.glob("manifest.*.json")).read_bytes() == before.manifest_text
    assert "10 recordings of 10 patients" in (folder / "README.md").read_text()
    again = scopewise("calibrate", folder, "phantom", "--phantoms", 10)
    assert "has learned from" in again.refusal


def test_a_copy_is_whole_and_named_after_its_folder(scopewise, tmp_path):
    folder = spoiled("mammography", tmp_path, scale=0.05)
    text = (folder / "manifest.json").read_text()

    printed = scopewise("calibrate", folder, "phantom", "--phantoms", 4, "--out", "ours").json

    copy = Bundle.open(tmp_path / "ours")
    assert copy.manifest.name == "ours"
    assert all(map(copy.read_graph, copy.manifest.graphs))
    assert printed["after"]["config"]["scale"] == copy.manifest.config.scale > 0.05
    assert (folder / "manifest.json").read_text() == text


@pytest.mark.parametrize(
    ("task", "changed", "kept"),
    [
        ("surgery", "plausible_from", slice(0, None, 8)),
        ("colonoscopy", "scale", slice(0, None, 16)),
        ("colposcopy", "scale", slice(1, 2)),
    ],
)
def test_every_task_is_refitted(task, changed, kept, tmp_path):
    bundle = Bundle.open(spoiled(task, tmp_path, **{changed: 0.05}))
    drawn = draw_phantoms(Task(task), range(0, 6, 2), bundle.manifest.fps).cases
    cases = [replace(case, annotations=case.annotations[kept]) for case in drawn]

    fitted = refit(bundle, Runtime("cpu"), cases, "phantom", Progress(disable=True))

    assert getattr(fitted.manifest.config, changed) > 0.05
    assert fitted.manifest.familiarity.limit > 0
    assert fitted.after.scores["patients"] == 3


def test_too_few_patients_or_a_used_folder_are_refused_and_nothing_is_written(scopewise, tmp_path):
    arguments = "calibrate", "mammography-phantom", "phantom", "--phantoms", 2
    folder = shutil.copytree(SHIPPED_BUNDLES / "mammography-phantom", tmp_path / "in use")

    assert (
        "at least 3 patients"
        in scopewise("calibrate", spoiled("mammography", tmp_path), *arguments[2:]).refusal
    )
    assert "exists already" in scopewise(*arguments, "--out", folder).refusal
    assert not [*tmp_path.glob("*/manifest.*.json")]
