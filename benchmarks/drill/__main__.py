"""python -m benchmarks.drill [PART...]: runs on loopback, and exits 1 if anything fails to hold."""

import json
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

from benchmarks.drill import fuzz, kills, latency, limits, long_stream, neighbours, privacy, search

PARTS: dict[str, Callable[..., dict[str, Any]]] = {
    "kills": kills.run,
    "kills-minio": partial(kills.run, storage="minio"),
    "kills-s3": partial(kills.run, storage="moto"),
    "long-stream": long_stream.run,
    "latency": latency.run,
    "neighbours": neighbours.run,
    "limits": limits.run,
    "search": search.run,
    "fuzz": fuzz.run,
    "privacy": privacy.run,
    "privacy-minio": partial(privacy.run, minio=True),
}

parser = ArgumentParser("python -m benchmarks.drill", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; all by default")
parser.add_argument("--clip", type=Path, help="the video that `neighbours` streams, or a phantom")
parser.add_argument("--kills", type=int, help="for `kills`")
parser.add_argument("--exams", type=int, help="for `kills` and `search`")
parser.add_argument("--frames", type=int, help="for `latency` and `neighbours`")
given = {name: value for name, value in vars(parser.parse_args()).items() if value}
names = given.pop("parts", PARTS)
if unknown := set(names) - set(PARTS):
    parser.error(f"Unknown part {min(unknown)}. The parts are {', '.join(PARTS)}.")

failed = False
for name in names:
    folder, started_at = Path(tempfile.mkdtemp(prefix="drill-")), time.monotonic()
    taken = given.keys() & signature(PARTS[name]).parameters
    figures = PARTS[name](folder, **{option: given[option] for option in taken})
    took_s = round(time.monotonic() - started_at)
    print(json.dumps({"part": name, **figures, "took_s": took_s, "logs": str(folder)}), flush=True)
    failed |= bool(figures["faults"])
sys.exit(failed)
