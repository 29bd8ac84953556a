"""Times searches among 100,000 exams, against the same searches among 1,000."""

import json
import shutil
import statistics
import time
from pathlib import Path
from typing import Any

import httpx

from benchmarks.drill import material
from benchmarks.drill.cluster import Cluster

_SEARCHES: dict[str, dict[str, object]] = {
    "accession": {"accession": "A500"},
    "patient": {"patient_id": "P250"},
    "a word of a name": {"text": "family250"},
    "all": {},
    "task and verdict": {"task": "surgery", "verdict": "none", "group_reruns": True},
    "status and day": {"status": "done", "since": time.strftime("%Y-%m-%d", time.gmtime())},
}
_EXAMS_APART_US = 600 * 10**6


def run(folder: Path, exams: int = 100_000) -> dict[str, Any]:
    figures, faults = {}, {}
    with Cluster(folder) as cluster:
        server = cluster.server().ready()
        with httpx.Client(base_url=server.url, timeout=600, trust_env=False) as http:
            form = {"task": "surgery", "model": "surgery-phantom", "patient_id": "P"}
            first = http.post("/v1/exams?wait=60", data=form, files={"file": material.frame(0)})
            source, made = cluster.data / "exams/local" / first.json()["id"], 1
            for total in (1000, exams):
                server.kill()
                for number in range(made, total):
                    _copy(source, number)
                made, started_at = total, time.perf_counter()
                server.restart().ready()
                while (reply := http.post("/v1/exams/search", json={})).status_code == 503:
                    continue
                indexed_s = round(time.perf_counter() - started_at, 1)
                if reply.json()["count"] != total:
                    faults[f"exams counted of {total}"] = reply.json()["count"]
                times = {name: _median_ms(http, body) for name, body in _SEARCHES.items()}
                figures[str(total)] = {"started_and_indexed_s": indexed_s, "search_ms": times}
    return figures | {"faults": faults}


def _copy(source: Path, number: int) -> None:
    """Store an earlier exam as a restore would, without its entries in the index."""
    made_at = int(source.name[:14], 16) - number * _EXAMS_APART_US
    (patient,) = (source / "patient").iterdir()
    (target := source.with_name(f"{made_at:014x}{number:018x}") / "patient").mkdir(parents=True)
    for name in ("exam.json", "outcome.json"):
        shutil.copyfile(source / name, target.with_name(name))
    fields = {
        "patient_id": f"P{number // 2}",
        "patient_name": f"Family{number // 2}^Given{number % 300}",
        "accession": f"A{number}",
    }
    (target / patient.name).write_text(json.dumps({"format": 1, **fields}))


def _median_ms(http: httpx.Client, body: dict[str, object]) -> float:
    replies = [http.post("/v1/exams/search", json=body).raise_for_status() for _ in range(5)]
    assert all(reply.json()["exams"] for reply in replies)
    return round(1000 * statistics.median(reply.elapsed.total_seconds() for reply in replies), 1)
