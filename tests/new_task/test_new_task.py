"""Adds a toy fifth task to a copy of the source, as docs/contributing.md tells a contributor to."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT, TOY = Path(__file__).parents[2], Path(__file__).with_name("toy")
LAYERS = ("media", "inference", "training", "service")
TASK_FIELD = "    task: Literal[Task.DERMOSCOPY] = Task.DERMOSCOPY\n"
UNIONS = {
    "results": ("Result", "BaseResult", "    mole: Share = 0\n"),
    "manifest": ("Config", "Schema", ""),
    "reviews": ("Findings", "_Strict", "    mole: bool\n"),
}


def replace_once(path, old, new):
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


def source_with_toy(folder, without=""):
    """Copy the packages, edit four files of the schemas, and add one file to each other layer."""
    left_out = shutil.ignore_patterns("*.onnx", "*-starter", "*-phantom")
    for package in (ROOT / "scopewise", *ROOT.glob("*/scopewise_*")):
        shutil.copytree(package, folder / package.name, ignore=left_out)
    schemas, last = folder / "scopewise_schemas", '    MAMMOGRAPHY = "mammography"\n'
    replace_once(schemas / "base.py", last, f'{last}    DERMOSCOPY = "dermoscopy"\n')
    for module in UNIONS.keys() - {without}:
        (kind, base, fields), path = UNIONS[module], schemas / f"{module}.py"
        before = f"class Mammography{kind}("
        replace_once(path, before, f"class Dermoscopy{kind}({base}):\n{TASK_FIELD}{fields}{before}")
        replace_once(path, f"| Mammography{kind},", f"| Mammography{kind} | Dermoscopy{kind},")
    for layer in {*LAYERS} - {without}:
        shutil.copy(TOY / f"{layer}.py", folder / f"scopewise_{layer}/tasks/dermoscopy.py")
    return folder


def python(source, *arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (source, ROOT)))}
    command = [sys.executable, "-P", *arguments]
    return subprocess.run(
        command, env=environment, cwd=source.parent, capture_output=True, text=True
    )


def test_a_task_of_eight_files_is_trained_served_reviewed_and_reported(tmp_path):
    process = python(source_with_toy(tmp_path / "source"), TOY / "use.py")

    assert process.returncode == 0, process.stderr
    found = json.loads(process.stdout)
    assert found["scores"]["accuracy"] == 1
    assert found["served"] == found["in_process"] > 0.5
    assert found["review"]["findings"] == {"task": "dermoscopy", "mole": True}
    assert str(found["served"]) in found["reports"].pop("csv")
    for report in found["reports"].values():
        assert "The probability of a mole is" in report


@pytest.mark.parametrize(
    ("missing", "imported", "named"),
    [
        ("results", "scopewise_schemas.results", "the union Result"),
        ("manifest", "scopewise_schemas.manifest", "the union TaskConfig"),
        ("reviews", "scopewise_schemas.reviews", "the union Findings"),
        *((one, f"scopewise_{one}.tasks", f"scopewise_{one}.tasks.dermoscopy") for one in LAYERS),
    ],
)
def test_a_missing_entry_fails_at_import_and_is_named(tmp_path, missing, imported, named):
    process = python(source_with_toy(tmp_path / "source", missing), "-c", f"import {imported}")

    last_line = process.stderr.splitlines()[-1]
    assert last_line.startswith("ImportError: The task dermoscopy needs")
    assert named in last_line
