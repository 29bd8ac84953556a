"""Opens DATA as a task's dataset, whatever its layout."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_training.data.arrays import FEATURE_FILE, is_feature_file
from scopewise_training.data.cases import Dataset, ProblemLog
from scopewise_training.data.phantoms import SYNTHETIC_ONLY
from scopewise_training.data.readers.exports import has_export_header
from scopewise_training.data.readers.features import with_feature_shape
from scopewise_training.data.readers.folders import RECORDING, Folder
from scopewise_training.data.sheets import Sheet, check_spellings
from scopewise_training.data.tables import TableSchema, read_rows
from scopewise_training.settings import FEATURES
from scopewise_training.tasks import TASKS

PHANTOM, INDEX, SHEET, STILLS = "phantom", "index", "sheet", "stills"
INDEX_PLACES = ("index.csv", "frames/index.csv")
_TABLE = re.compile(r"(?![.~]).*\.(csv|tsv|xlsx|xls|xlsm|ods)", re.IGNORECASE)


def layouts(task: Task) -> list[str]:
    """Return the names that --dataset takes for a task."""
    entry = TASKS[task]
    own = [*[STILLS] * bool(entry.stills), *entry.public_datasets]
    return [SHEET, INDEX, *own, *[FEATURES] * bool(entry.features)]


def draw_phantoms(task: Task, seeds: range, fps: float) -> Dataset:
    """Return a labelled phantom for each seed."""
    return replace(TASKS[task].draw_phantoms(seeds, fps), caveats=SYNTHETIC_ONLY, name=PHANTOM)


def open_dataset(
    task: Task, data: str, fps: float, *, name: str | None = None, phantom_seeds: range = range(0)
) -> Dataset:
    """Read DATA, or draw phantoms.

    Videos are sampled at `fps`. `name` says which layout to expect, or else it is detected.
    """
    if data == PHANTOM:
        return draw_phantoms(task, phantom_seeds, fps)
    path, name = Path(data), name and name.casefold()
    if name and name not in layouts(task):
        raise InputError(f"For {task}, --dataset must be one of {', '.join(layouts(task))}.")
    if not path.exists():
        raise InputError("DATA does not exist. Give a folder, a sheet, or the word phantom.")
    folder, log = Folder(path if path.is_dir() else path.parent), ProblemLog()
    name = name or _detect(task, path, folder)
    if public := TASKS[task].public_datasets.get(name):
        if not folder.matching(public.marker):
            raise InputError(f"DATA has no file of {name}. See docs/datasets.md for its layout.")
        dataset = public.read(folder, fps, log)
    elif name == FEATURES:
        dataset = _read_features(task, path, folder, fps, log)
    else:
        dataset = _read_table(task, name, _table(task, name, path), fps, log)
    if not dataset.cases and not log.problems:
        raise InputError(" ".join([f"Read as {name}, DATA has no case to use.", *log.notes]))
    dataset = replace(dataset, name=name, problems=log.problems, notes=log.notes)
    return with_feature_shape(dataset, fps)


def open_datasets(
    task: Task,
    data: Sequence[str],
    fps: float,
    *,
    name: str | None = None,
    phantom_seeds: range = range(0),
) -> Dataset:
    """Read several sets as one. A name that two of them use is taken for one patient."""
    if len(data) == 1:
        return open_dataset(task, data[0], fps, name=name, phantom_seeds=phantom_seeds)
    sets = []
    for number, one in enumerate(data, 1):
        try:
            sets.append(open_dataset(task, one, fps, name=name, phantom_seeds=phantom_seeds))
        except InputError as error:
            raise InputError(f"Set {number}: {error}") from error
    if len({tuple(one.phases) for one in sets}) > 1:
        raise InputError("The sets name different phases, so they can't train one model.")
    if len({one.features for one in sets if one.cases}) > 1:
        raise InputError("The sets must all hold pictures, or all features of one shape.")
    return Dataset(
        [case for one in sets for case in one.cases],
        sets[0].phases,
        {patient: phases for one in sets for patient, phases in one.timelines.items()},
        {code: message for one in sets for code, message in one.caveats.items()},
        ", ".join(dict.fromkeys(one.name for one in sets)),
        [f"Set {n}: {line}" for n, one in enumerate(sets, 1) for line in one.problems],
        [f"Set {n}: {line}" for n, one in enumerate(sets, 1) for line in one.notes],
        sets[0].features,
    )


def _read_features(task: Task, path: Path, folder: Folder, fps: float, log: ProblemLog) -> Dataset:
    if (read := TASKS[task].features) is None:
        raise InputError(f"For {task}, name the feature files in a sheet. See docs/datasets.md.")
    return read(
        [folder.root / path.name] if path.is_file() else _arrays(folder), folder.root, fps, log
    )


def _arrays(folder: Folder) -> list[Path]:
    return [path for _, path in folder.matching(f"[^/]+{FEATURE_FILE}")]


def _read_table(task: Task, name: str, table: Path, fps: float, log: ProblemLog) -> Dataset:
    if index := {INDEX: TASKS[task].index, STILLS: TASKS[task].stills}.get(name):
        rows = read_rows(table, index.schema, log)
        check_spellings(rows, "group")
        return index.read(rows, table, fps, log)
    sheet = Sheet(table, TASKS[task].sheet.schema, log, fps)
    dataset = TASKS[task].sheet.read(sheet, fps)
    sheet.note_unnamed_recordings()
    return dataset


def _detect(task: Task, path: Path, folder: Folder) -> str:
    if path.is_file() and is_feature_file(path):
        return FEATURES
    if path.is_file():
        return _public_dataset_with(task, path) or _kind_of_table(task, path)
    if found := _index_in(path):
        return _kind_of_table(task, found)
    public_datasets = TASKS[task].public_datasets
    names = [name for name, public in public_datasets.items() if public.is_in(folder)]
    if not names and _arrays(folder) and not _may_have_sheet(task, folder):
        return FEATURES
    # A clinic's own files may happen to be named like those of a download.
    if sheets := _sheets_in(task, path, strictly=bool(names)):
        names.append(_kind_of_table(task, sheets[0]))
    if len(names) > 1:
        raise InputError(f"DATA could be {' or '.join(names)}. Choose one with --dataset.")
    if not names and not public_datasets:
        raise InputError(f"DATA holds no CSV or XLSX sheet, and {task} has no public datasets.")
    if not names:
        raise InputError(
            f"DATA holds no CSV or XLSX sheet, no index.csv, and none of these {task} datasets: "
            f"{', '.join(public_datasets)}. See docs/datasets.md."
        )
    return names[0]


def _may_have_sheet(task: Task, folder: Folder) -> bool:
    """Tell whether a table may describe the folder. Beside features alone, it needs its header."""
    has_recordings = bool(folder.matching(f"[^/]+{RECORDING}"))
    return bool(_sheets_in(task, folder.root, strictly=not has_recordings))


def _public_dataset_with(task: Task, file: Path) -> str | None:
    for name, public in TASKS[task].public_datasets.items():
        patterns = "|".join((public.marker, *public.also))
        is_named_so = re.fullmatch(patterns, file.name, re.IGNORECASE)
        if is_named_so and (not public.also or public.is_in(Folder(file.parent))):
            return name
    return None


def _kind_of_table(task: Task, table: Path) -> str:
    is_named_so = table.name in INDEX_PLACES
    sheet, has_index = TASKS[task].sheet.schema, TASKS[task].index is not None
    is_sheet = not has_index and set(sheet.required) <= sheet.columns_in(table)
    if (stills := TASKS[task].stills) and not is_sheet:
        columns = stills.schema.columns_in(table)
        # Where a sheet needs its patient column, the group column is enough to tell them apart.
        is_distinct = "patient" in sheet.required or columns & {"mask", "boxes"}
        if set(stills.schema.required) <= columns and is_distinct:
            return INDEX if "sequence" in columns else STILLS
    if (index := TASKS[task].index) is None:
        return INDEX if is_named_so else SHEET
    schema = index.schema
    lacking = set(schema.required) - schema.columns_in(table)
    # An index that lacks one column is told so, rather than that it is no sheet.
    return INDEX if len(lacking) <= is_named_so else SHEET


def _table(task: Task, name: str, path: Path) -> Path:
    if path.is_file():
        return path
    tables = [found] if (found := _index_in(path)) else []
    if name == SHEET or not tables:
        tables = _sheets_in(task, path, strictly=False) or tables
    if len(tables) != 1:
        raise InputError(
            f"DATA holds {len(tables)} tables that could be the {name}. Give its path as DATA."
        )
    return tables[0]


def _index_in(folder: Path) -> Path | None:
    return next((folder / place for place in INDEX_PLACES if (folder / place).is_file()), None)


def _sheets_in(task: Task, folder: Path, *, strictly: bool) -> list[Path]:
    """Return the tables with a sheet's header.

    Failing that, and unless `strictly`, return all tables.
    """
    tables = [
        path
        for path in sorted(folder.iterdir())
        if _TABLE.fullmatch(path.name) and path.is_file() and not _public_dataset_with(task, path)
    ]
    sheets = [table for table in tables if _has_header(TASKS[task].sheet.schema, table, strictly)]
    if len(sheets) > 1:  # An annotation tool's export can lie beside the sheet that names it.
        sheets = [table for table in sheets if not has_export_header(table)]
    return sheets or ([] if strictly else tables)


def _has_header(schema: TableSchema, table: Path, strictly: bool) -> bool:
    try:
        return bool(schema.columns_in(table))
    except InputError:  # It may be the sheet, in which case its fault is to be reported.
        return not strictly
