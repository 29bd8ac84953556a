"""Runs `scopewise analyze --each`, which gives many recordings a result each, and a summary.

File names can identify patients, so they go to the output folder and never to the progress log.
"""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from scopewise.cli.output import note, progress_bar
from scopewise_schemas.errors import InputError
from scopewise_schemas.results import Result

RESULT_FILE = "result.json"
SUMMARY_FILE = "summary.csv"
_DONE_FILE = ".done"
"""It is written last, and holds a hash of all that the result depends on."""
_COLUMNS = ("status", "assessed", "conclusion", "warnings", "duration_s", "model", "error")

Analyse = Callable[[list[Path], Path, Callable[[float], None]], Result]
"""This analyses one recording's files, writes its pictures to a folder, and tells its progress."""


def find_recordings(paths: list[Path], out: Path) -> dict[Path, list[Path]]:
    """Return each recording's files, by the name that its result's folder gets."""
    found: dict[Path, list[Path]] = {}
    for path in paths:
        if path.resolve().is_relative_to(out.resolve()):
            raise InputError("The recordings lie in the --out folder. Choose another one.")
        listed = _recordings_in(path, {out.resolve()}) if path.is_dir() else [(path, [path])]
        base = path if path.is_dir() and len(paths) == 1 else path.parent
        for place, files in listed:
            if found.setdefault(place.relative_to(base), files) != files:
                raise InputError("Two recordings have one name. Give the folder that holds both.")
    if not found:
        raise InputError("The folder holds no files.")
    return found


def _recordings_in(folder: Path, left_out: set[Path]) -> Iterator[tuple[Path, list[Path]]]:
    """Each file is a recording, but an inner folder with only stills is one examination."""
    left_out = left_out | {folder.resolve()}
    for entry in _entries(folder):
        if not entry.is_dir():
            yield entry, [entry]
        elif entry.resolve() not in left_out:
            inner = _entries(entry)
            if inner and not any(path.is_dir() or _is_video(path) for path in inner):
                yield entry, inner
            else:
                yield from _recordings_in(entry, left_out)


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _is_video(path: Path) -> bool:
    from scopewise_media.recording import open_recording

    with suppress(InputError):
        return not open_recording([path]).is_stills
    return False


def analyze_each(
    recordings: Mapping[Path, list[Path]], analyse: Analyse, out: Path, request: object
) -> dict[str, Any]:
    """Analyse what is not yet done for this request, write the summary, and count the outcomes."""
    rows, counts = list[dict[str, Any]](), Counter(analysed=0, skipped=0, failed=0)
    with progress_bar() as bar:
        job = bar.add_task("Analysing", total=len(recordings))

        def progress(share: float) -> None:
            bar.update(job, completed=len(rows) + share)

        try:
            for number, (name, files) in enumerate(recordings.items(), 1):
                row = {"recording": _printable(name), **dict.fromkeys(_COLUMNS)}
                try:
                    outcome, result = _analyse_once(files, analyse, out / name, request, progress)
                    row |= _describe(result)
                except OSError:
                    raise  # The results can't be written, so going on would lose them all.
                except Exception as error:
                    outcome, cause = "failed", _cause(error)
                    row |= {"status": outcome, "error": cause}
                    note(f"Recording {number} of {len(recordings)} failed: {cause}")
                counts[outcome] += 1
                rows.append(row)
                progress(0)
        finally:
            _write_summary(rows, out / SUMMARY_FILE)
    return {"recordings": len(rows), **counts, "summary": out / SUMMARY_FILE}


def _analyse_once(
    files: list[Path],
    analyse: Analyse,
    folder: Path,
    request: object,
    progress: Callable[[float], None],
) -> tuple[str, Result]:
    done, stored = folder / _DONE_FILE, folder / RESULT_FILE
    try:
        versions = [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files)]
    except OSError as error:
        raise InputError(f"The file can't be read: {error.strerror}.") from None
    key = hashlib.sha256(to_json([request, versions])).hexdigest()
    with suppress(FileNotFoundError, ValidationError):
        if done.read_text() == key:
            return "skipped", TypeAdapter(Result).validate_json(stored.read_bytes())
    # An earlier result must not pass for that of a recording that now fails.
    done.unlink(missing_ok=True)
    stored.unlink(missing_ok=True)
    result = analyse(files, folder, progress)
    stored.write_text(result.model_dump_json(indent=2), encoding="utf-8")
    done.write_text(key)
    return "analysed", result


def _printable(name: Path) -> str:
    return os.fsencode(name.as_posix()).decode(errors="replace")


def _cause(error: Exception) -> str:
    """Name an error. Only an `InputError`'s message is known to hold no file name."""
    if isinstance(error, InputError):
        return str(error)
    return f"The analysis failed with {type(error).__name__}. Run it alone to see where."


def _describe(result: Result) -> dict[str, Any]:
    from scopewise_service.tasks import summarise

    return {
        "status": "done",
        "assessed": result.assessed,
        "conclusion": summarise(result).conclusion,
        "warnings": " ".join(warning.code for warning in result.warnings),
        "duration_s": result.input.duration_s,
        "model": result.model.name,
    }


def _write_summary(rows: list[dict[str, Any]], path: Path) -> None:
    from scopewise_service.reports.documents import to_csv

    path.write_bytes(to_csv(rows))
