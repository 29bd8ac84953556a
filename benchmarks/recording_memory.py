"""Peak memory for a 100-minute recording, as a ratio to that for a 10-minute one.

Each is read in a process of its own. With --analyze, that process is a whole `scopewise analyze`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from multiprocessing import get_context
from pathlib import Path

MINUTES = (10, 100)
LOOP_S = 4
READ = """
import pathlib, sys
from scopewise_media.recording import open_recording
for _ in open_recording([pathlib.Path(sys.argv[1])]).frames(1):
    pass
"""
ANALYZE = "from scopewise.cli import main; main()"


def write_loop(path: Path, task: str, minutes: int) -> None:
    # A child's peak starts from its parent's size, so the parent must not import these.
    from benchmarks.looping import RATE, encode, repeat
    from scopewise_media.phantoms import phantom
    from scopewise_schemas.base import Task

    source = phantom(Task(task), 0)
    pictures = (source.picture(source.duration_s / 2 + n / RATE) for n in range(LOOP_S * RATE))
    encode(short := path.with_stem("short"), pictures, preset="ultrafast", crf="32")
    repeat(short, path, 60 * minutes)


def peak_memory(arguments: list[str]) -> int:
    process = subprocess.Popen([sys.executable, "-c", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"The measured process ended with status {process.returncode}.")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--analyze", metavar="TASK", help="run this task's phantom model too")
    task = parser.parse_args().analyze
    peaks = {}
    with tempfile.TemporaryDirectory() as folder, get_context("spawn").Pool(1) as writer:
        for minutes in MINUTES:
            path = Path(folder, "recording.mp4")
            writer.apply(write_loop, (path, task or "surgery", minutes))
            analysis = [ANALYZE, "analyze", task, str(path), "--model", f"{task}-phantom"]
            command = [*analysis, "--out", f"{folder}/{minutes}"] if task else [READ, str(path)]
            peaks[minutes] = peak_memory(command)
    report = {f"peak_mb_{minutes}_minutes": round(peak / 1e6) for minutes, peak in peaks.items()}
    print(json.dumps(report | {"ratio": round(peaks[MINUTES[1]] / peaks[MINUTES[0]], 2)}))


if __name__ == "__main__":
    main()
