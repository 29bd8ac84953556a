"""Installs the oldest dependencies that pyproject.toml allows, and runs a server on them.

    python -m benchmarks.lower_bounds FOLDER [--train]

FOLDER gets a virtual environment, which is used again by the next run. Dependencies of
dependencies are left to pip. It needs `redis-server` and MinIO.
"""

import argparse
import json
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import httpx
from packaging.requirements import Requirement

from benchmarks.drill import cluster as processes
from benchmarks.drill.cluster import Cluster

ROOT = Path(__file__).parents[1]
REPORTS = ("html", "csv", "fhir", "dicom", "pdf", "mp4")
IMPORT_ALL = """
import importlib, pkgutil, sys
for name in sys.argv[1:]:
    for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
"""
"""Many libraries are imported only when their feature is first used."""


def lower_bounds(extras: list[str]) -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = project["dependencies"] + [
        line for extra in extras for line in project["optional-dependencies"][extra]
    ]
    return [_pinned(Requirement(line)) for line in lines]


def _pinned(requirement: Requirement) -> str:
    bounds = [one.version for one in requirement.specifier if one.operator == ">="]
    return "==".join([requirement.name, *bounds])


def install(folder: Path, extras: list[str]) -> Path:
    if not (python := folder / "bin/python").exists():
        venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", str(python), "install", "-q", "--no-compile"]
    subprocess.run([*pip, *lower_bounds(extras)], check=True)
    subprocess.run([*pip, "--no-deps", "--editable", str(ROOT)], check=True)
    return python


def check_serving(python: Path, cluster: Cluster) -> None:
    def run(*arguments: str) -> str:
        command = [*processes.SCOPEWISE, *arguments]
        return subprocess.check_output(command, env=cluster.env, cwd=cluster.folder, text=True)

    packages = ("scopewise", "scopewise_service", "scopewise_inference", "scopewise_media")
    subprocess.run([python, "-c", IMPORT_ALL, *packages], check=True)
    cluster.sentinel()
    cluster.minio()
    url = cluster.server().ready().url
    model = ("--model", "colonoscopy-phantom", "--server", url)
    run("sample", "colonoscopy", "clip.mp4")
    assert json.loads(run("analyze", "colonoscopy", "clip.mp4", *model))["frames"]
    with httpx.Client(base_url=url, trust_env=False, timeout=120) as api:
        (exam,) = api.get("/v1/exams").json()["exams"]
        for kind in REPORTS:
            api.get(f"/v1/exams/{exam['id']}/report", params={"format": kind}).raise_for_status()
        for path in ("/", "/docs", "/openapi.json", "/metrics", "/readyz"):
            api.get(path).raise_for_status()
        api.delete(f"/v1/exams/{exam['id']}").raise_for_status()
    replies = run("stream", "clip.mp4", "--task", "colonoscopy", "--fps", "1", *model)
    assert json.loads(replies.splitlines()[-1])["type"] == "summary"
    run("doctor")
    run("analyze", "--help")
    assert subprocess.run([*processes.SCOPEWISE, "--nonsense"], capture_output=True).returncode == 2
    assert '"ERROR"' not in cluster.logs(), cluster.logs()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--train", action="store_true", help="also install and import `train`")
    arguments = parser.parse_args()
    python = install(arguments.folder.resolve(), ["cpu", "s3", *["train"] * arguments.train])
    processes.SCOPEWISE[0] = str(python)
    with Cluster.temporary(arguments.folder.resolve()) as cluster:
        check_serving(python, cluster)
    if arguments.train:
        subprocess.run(
            [python, "-c", IMPORT_ALL, "scopewise_models", "scopewise_training"], check=True
        )
    print("Every lower bound works.")


if __name__ == "__main__":
    main()
