"""Reads mammograms from a sheet, an index of stills, INbreast or mini-MIAS, or draws phantoms.

A case is one view of both breasts, or of the only one that there is.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from scopewise_media.frame import Mask
from scopewise_media.recording import open_recording
from scopewise_media.tasks.mammography import MammographyPhantom, crop_mammogram
from scopewise_schemas.base import Side
from scopewise_schemas.errors import InputError
from scopewise_training.data import arrays, cells
from scopewise_training.data.cases import Annotation, Case, Dataset, Part, ProblemLog, fingerprint
from scopewise_training.data.phantoms import lazy_picture, phantom_case
from scopewise_training.data.readers.folders import PICTURE, Folder, PublicDataset, only
from scopewise_training.data.readers.masks import check_mask, read_mask
from scopewise_training.data.readers.recordings import (
    check_still,
    loader,
    shown_size,
)
from scopewise_training.data.sheets import EXAM, Sheet, index_still, sheet_schema
from scopewise_training.data.tables import (
    Row,
    TableSchema,
    agreed,
    first_only,
    grouped,
    read_records,
    read_rows,
)


def parse_birads(text: str, lowest: int = 0) -> int:
    """Parse a BI-RADS category. 0 says that the assessment is incomplete."""
    pattern = rf"(?:birads)?([{lowest}-6])(?:[abc]|\.0)?"
    if not (grade := re.fullmatch(pattern, cells.key(cells.label(text)))):
        raise cells.CellError(f"must be a BI-RADS category from {lowest} to 6")
    return int(grade[1])


def birads_above_3(text: str) -> bool:
    return parse_birads(text, lowest=1) > 3


parse_malignant = cells.one_of(
    {True: f"{cells.YES} malignant m cancer", False: f"{cells.NO} benign b"}
)
parse_side = cells.one_of({Side.LEFT: "left l lt", Side.RIGHT: "right r rt"})


@dataclass(frozen=True)
class Mammogram:
    """Describes one labelled picture of one breast, before it is paired."""

    place: str
    """Messages call the picture this."""
    files: tuple[Path, ...]
    """These are the picture, and then its mask if that is a file."""
    patient: str
    view: tuple[str, ...]
    """Both pictures of a pair share these, such as the examination and the projection."""
    side: Side
    malignant: bool
    load_mask: Callable[[], Mask] | None = None
    part: Part | None = None
    centre: str | None = None
    birads: int | None = None


def paired(mammograms: Iterable[Mammogram], log: ProblemLog) -> list[Case]:
    """Join mammograms into left-right pairs, where both are there."""
    views: dict[tuple[str, ...], dict[Side, Mammogram]] = defaultdict(dict)
    count = 0
    for mammogram in mammograms:
        views[mammogram.patient, *mammogram.view].setdefault(mammogram.side, mammogram)
        count += 1
    log.left_out(
        "further pictures of one breast in one view", count - sum(map(len, views.values()))
    )
    return [
        _pair_case(*(sides[side] for side in Side if side in sides))
        for _, sides in sorted(views.items())
    ]


def _pair_case(*pair: Mammogram) -> Case:
    annotations = [
        Annotation(
            position,
            loader(breast.files[0], breast.place),
            lesion=breast.malignant,
            load_mask=breast.load_mask,
            side=breast.side,
            birads=breast.birads,
        )
        for position, breast in enumerate(pair)
    ]
    return Case(
        pair[0].patient,
        min(fingerprint(breast.files[0]) for breast in pair),
        annotations,
        is_stills=True,
        files=tuple(file for breast in pair for file in breast.files),
        part=pair[0].part,
        crop=crop_mammogram,
        centre=pair[0].centre,
    )


SHEET_SCHEMA = sheet_schema(
    {
        "side": "laterality breast",
        "malignant": "malignancy cancer pathology diagnosis label",
        "birads": "birads-category",
        "view": "projection view-position",
        **EXAM,
        "mask": "outline",
    },
    required=["patient", "side"],
)


def read_sheet(sheet: Sheet, fps: float) -> Dataset:
    if not {"malignant", "birads"} & sheet.columns:
        raise InputError("A mammography sheet needs a malignant column, or a birads column.")
    mammograms, seen = [], dict[tuple[str, ...], Row]()
    for path, rows in sheet.recordings():
        row = first_only(rows, "recording") if path else rows[0]
        if mammogram := _mammogram(sheet, row, path):
            first = seen.setdefault((mammogram.patient, *mammogram.view, mammogram.side), row)
            if first is not row:
                row.fault("side", f"repeats row {first.number}. Tell them apart by view or exam")
            mammograms.append(mammogram)
    return Dataset(paired(mammograms, sheet.log))


def _mammogram(sheet: Sheet, row: Row, path: Path | None) -> Mammogram | None:
    patient, side = sheet.patient([row], None), row.need("side", parse_side)
    part, mask = sheet.part([row], patient), row.get("mask", sheet.file)
    if row.has("malignant") or "birads" not in sheet.columns:
        malignant = row.need("malignant", parse_malignant)
    else:
        malignant = row.need("birads", birads_above_3)
        sheet.log.note("Where malignant is not given, BI-RADS above 3 counts as malignant.")
    if not path:
        return None
    with sheet.log.attempt(row.place("recording")):
        check_still(path)
        _check_files(row, path, mask, side, malignant)
        if side and malignant is not None:
            return Mammogram(
                row.place("recording"),
                (path, mask) if mask else (path,),
                patient,
                (row.cells.get("exam", "").casefold(), cells.key(row.cells.get("view", ""))),
                side,
                malignant,
                partial(read_mask, mask) if mask else None,
                part,
            )
    return None


def _check_files(
    row: Row, picture: Path, mask: Path | None, side: Side | None, malignant: bool | None
) -> None:
    [stated] = [None] if arrays.is_feature_file(picture) else open_recording([picture]).stated_sides
    if side and stated and side != stated:
        row.fault("side", "is the opposite of the Image Laterality that its DICOM file states")
    if mask:
        with row.log.attempt(row.place("mask")):
            # A benign breast's mask may be blank. If it isn't, it is learned from like any other.
            check_mask(mask, picture, malignant or bool(read_mask(mask).any()), row.log)


STILLS_SCHEMA = TableSchema.of(
    "the index of stills",
    "path label group side",
    "mask view birads split",
    centre="center hospital",
)


def read_stills(rows: list[Row], index: Path, fps: float, log: ProblemLog) -> Dataset:
    """Read a mammogram from each row. Its mask marks every mass, whether benign or malignant."""
    mammograms = []
    for patient, films in grouped(rows, "group", cells.identity).items():
        views = defaultdict(list)
        for row in films:
            views[cells.key(row.cells.get("view", ""))].append(row)
        for view, pair in views.items():
            part, centre = agreed(pair, "split", cells.part), agreed(pair, "centre", cells.centre)
            mammograms += [
                replace(mammogram, part=part, centre=centre)
                for row in pair
                if (mammogram := _indexed_mammogram(row, index.parent, patient, view))
            ]
    return Dataset(paired(mammograms, log))


def _indexed_mammogram(row: Row, folder: Path, patient: str, view: str) -> Mammogram | None:
    picture, side = index_still(row, "path", folder), row.need("side", parse_side)
    malignant, birads = row.need("label", parse_malignant), row.get("birads", parse_birads)
    mask = index_still(row, "mask", folder) if row.has("mask") else None
    if picture:
        with row.log.attempt(row.place("path")):
            _check_files(row, picture, mask, side, malignant)
    if not picture or not side or malignant is None:
        return None
    files, load_mask = ((picture, mask), partial(read_mask, mask)) if mask else ((picture,), None)
    return Mammogram(
        row.place("path"), files, patient, (view,), side, malignant, load_mask, birads=birads
    )


def draw_phantoms(seeds: range, fps: float) -> Dataset:
    cases = (phantom_case(seed, _phantom_annotations(seed), is_stills=True) for seed in seeds)
    return Dataset([replace(case, crop=crop_mammogram) for case in cases])


def _phantom_annotations(seed: int) -> list[Annotation]:
    kind, arguments = MammographyPhantom, (seed, seed % 5 == 0)
    truth = kind(*arguments)
    return [
        Annotation(
            place,
            lazy_picture(kind.picture_of, kind, arguments, side),
            lesion=truth.has_lesion(side),
            load_mask=lazy_picture(kind.lesion_mask, kind, arguments, side),
            side=side,
        )
        for place, side in enumerate(Side)
    ]


INBREAST = r"INbreast\.csv"
MINI_MIAS = rf"(mdb\d{{3}}){PICTURE}"

_INBREAST_SCHEMA = TableSchema.of("INbreast.csv", "File-Name Bi-Rads", "Acquisition-date")
_DICOM = r"(\d+)_([0-9a-f]+)_MG_([LR])_([A-Z]+)_ANON\.dcm"
"""A file's name gives its number in the table, the patient, the side and the view."""
_MIAS_COLUMNS = ("film", "tissue", "class", "severity", "x", "y", "radius")
_Circle = tuple[float, float, float]


def read_inbreast(folder: Folder, fps: float, log: ProblemLog) -> Dataset:
    rows = read_rows(folder.one(INBREAST, "INbreast.csv"), _INBREAST_SCHEMA, log)
    pictures = {int(match[1]): (match, path) for match, path in folder.matching(_DICOM)}
    listed, mammograms = grouped(rows, "File-Name", cells.whole_number), []
    for number, same in sorted(listed.items()):
        row = first_only(same, "File-Name")
        malignant = row.need("Bi-Rads", birads_above_3)
        if number in pictures and malignant is not None:
            (match, path), place = pictures[number], row.place("File-Name")
            view = (row.cells.get("Acquisition-date", ""), match[4].casefold())
            with log.attempt(place):
                check_still(path)
                patient, side = match[2].casefold(), parse_side(match[3])
                mammograms.append(Mammogram(place, (path,), patient, view, side, malignant))
    log.left_out("listed pictures that are not in DATA", len(listed.keys() - pictures.keys()))
    log.left_out("pictures that are not listed", len(pictures.keys() - listed.keys()))
    log.note("BI-RADS above 3 counts as malignant.")
    return Dataset(paired(mammograms, log))


def read_mini_mias(folder: Folder, fps: float, log: ProblemLog) -> Dataset:
    films, pictures = defaultdict(list), folder.by_name(MINI_MIAS)
    info = folder.one(r"Info\.txt", "Info.txt")
    for number, words in read_records(info, "Info.txt", _is_film).rows:
        if _is_film(words):  # Prose stands before and after the list.
            row = Row("Info.txt", number, dict(zip(_MIAS_COLUMNS, words, strict=False)), log)
            films[words[0].casefold()].append(row)
    mammograms = []
    for name, rows in films.items():
        cancers = [row for row in rows if _is_malignant(row)]
        circles = _masses(cancers or rows)
        if name not in pictures:
            continue
        with log.attempt(place := rows[0].place("film")):
            # The original is PGM. Copies in other formats often lie beside it.
            path = only([p for p in pictures[name] if p.suffix == ".pgm"] or pictures[name])
            check_still(path)
            number = int(name.removeprefix("mdb"))
            # Odd is right in this set's own notes. The original MIAS says left, as in mdb001lm.
            patient, side = f"pair{(number + 1) // 2:03}", Side.RIGHT if number % 2 else Side.LEFT
            mask = None if circles is None else partial(_discs, circles, path)
            mammograms.append(Mammogram(place, (path,), patient, (), side, bool(cancers), mask))
    log.left_out("listed pictures that are not in DATA", len(films.keys() - pictures.keys()))
    log.left_out("pictures that are not listed", len(pictures.keys() - films.keys()))
    return Dataset(paired(mammograms, log))


def _is_film(words: list[str]) -> bool:
    return len(words) > 2 and bool(re.fullmatch(r"mdb\d{3}", words[0], re.IGNORECASE))


def _is_malignant(row: Row) -> bool:
    return row.cells["class"].casefold() != "norm" and bool(row.need("severity", parse_malignant))


def _masses(rows: list[Row]) -> list[_Circle] | None:
    """Return the circles of all the masses in these rows, or None if no mask can be given.

    Distortions and asymmetries count as masses, and calcifications don't.
    """
    lesions = [row for row in rows if row.cells["class"].casefold() != "norm"]
    circles = [_circle(row) for row in lesions if row.cells["class"].casefold() != "calc"]
    if lesions and (not circles or None in circles):
        return None
    return [circle for circle in circles if circle]


def _circle(row: Row) -> _Circle | None:
    """Return a lesion's circle. Some have none, or a footnote in its place."""
    if not row.has("x") or row.cells["x"].startswith("*"):
        return None
    x, y, radius = (row.need(column, cells.number) for column in ("x", "y", "radius"))
    return None if x is None or y is None or radius is None else (x, y, radius)


def _discs(circles: list[_Circle], picture: Path) -> Mask:
    width, height = shown_size(picture)
    # MIAS counts y from the bottom.
    up, right = np.arange(height)[::-1, None], np.arange(width)
    mask = np.zeros((height, width), bool)
    for x, y, radius in circles:
        mask |= np.hypot(right - x, up - y) <= radius
    return mask


PUBLIC_DATASETS = {
    "inbreast": PublicDataset(INBREAST, read_inbreast),
    "mini-mias": PublicDataset(MINI_MIAS, read_mini_mias),
}
