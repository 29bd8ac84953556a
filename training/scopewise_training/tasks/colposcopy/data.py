"""Reads colposcopies from a sheet, an index or AnnoCerv, or draws them as phantoms.

A sheet has a row for each video, or for each still with its stage. Stills may have outlines of
acetowhite areas, which mark clock hours. AnnoCerv outlines its stills after acetic acid.
"""

import csv
import re
from collections import defaultdict
from dataclasses import replace
from functools import cache, partial
from importlib.resources import files
from pathlib import Path

import numpy as np

from scopewise_media.clock import HOURS, Dial
from scopewise_media.frame import Mask
from scopewise_media.recording import open_recording
from scopewise_media.tasks.colposcopy import ColposcopyPhantom
from scopewise_schemas.base import Stage
from scopewise_schemas.errors import InputError
from scopewise_training.data import arrays, cells
from scopewise_training.data.cases import Annotation, Case, Dataset, ProblemLog, fingerprint, nth
from scopewise_training.data.phantoms import lazy_picture, phantom_case
from scopewise_training.data.readers.folders import Folder, PublicDataset
from scopewise_training.data.readers.masks import check_fit, read_magenta, read_outline
from scopewise_training.data.readers.recordings import (
    check_still,
    loader,
    video_case,
)
from scopewise_training.data.sheets import (
    EXAM,
    Sheet,
    index_case,
    index_recordings,
    index_schema,
    index_still,
    sheet_schema,
    time_in,
)
from scopewise_training.data.tables import Row, agreed, first_only

_DAY_AND_MONTH = re.compile(r"\d\d?/\d\d?|\d\d?\.\d\d?\.|\d\d-0\d|[45]\d{4}|(\d\d?-){2}\d\d")
"""Only a column of hours can tell these dates from its own values. 46327 is a serial day."""
_NO_HOURS = {"none", "no", "nil", "normal", "negative", "no biopsy", "-"}
_ALL_HOURS = {"all", "circumferential"}
_CERVIX_COLUMNS = ("cervix_left", "cervix_top", "cervix_right", "cervix_bottom")


@cells.ambiguous_with_semicolons(
    r"\d\d?,1", "may have lost a 0, as 3,10 becomes 3,1. Put a space after the comma"
)
def parse_hours(text: str) -> frozenset[int]:
    """Parse clock positions. A range runs clockwise."""
    text = re.sub("[‐-―−]", "-", cells.identity(text))
    if text in _NO_HOURS | _ALL_HOURS:
        return frozenset(range(1, HOURS + 1) if text in _ALL_HOURS else ())
    if _DAY_AND_MONTH.fullmatch(text):
        raise cells.CellError(cells.BECAME_A_DATE)
    if re.fullmatch(r"\d+\.\d*[1-9]0?", text):
        raise cells.CellError(
            "is a decimal number, as a spreadsheet makes of entries like 3,9. "
            "Type it with a space after the comma"
        )
    text = re.sub(r"o\W{0,2}clock|(?<=\d) ?h\b|(:00)+|\.$|^(at|from)\b|^\[|\]$", " ", text)
    text = re.sub(r"\s*(-|\bto\b)\s*", "-", text)
    entries = re.sub(r"[,;&+|]|\band\b", " ", text).split()
    return frozenset(hour for entry in entries or [""] for hour in _hours_of(entry))


def _hours_of(entry: str) -> list[int]:
    ends = [int(end) for end in entry.split("-")] if re.fullmatch(r"\d\d?(-\d\d?)?", entry) else []
    if not ends or not all(1 <= end <= HOURS for end in ends):
        raise cells.CellError(
            "must be clock hours from 1 to 12, such as 3, 9 or 11-1, or the word none"
        )
    if len(ends) > len(set(ends)):
        raise cells.CellError(
            "has a range that ends where it starts. Write one hour, or the word all"
        )
    return [(ends[0] + step - 1) % HOURS + 1 for step in range((ends[-1] - ends[0]) % HOURS + 1)]


parse_stage = cells.one_of(
    {
        Stage.SALINE: "saline normal-saline",
        Stage.ACETIC: "acetic acetic-acid aceto",
        Stage.ALCOHOL: "alcohol",
        Stage.IODINE: "iodine lugol lugol's lugol's-iodine schiller",
    }
)

LEAST_PIXELS = 3
"""An hour is labelled if its sector holds this many marked pixels."""
NOT_BIOPSY_SITES = {
    "not_biopsy_sites": "This model learned from outlines of acetowhite areas, not from biopsy "
    "sites or histology. Its hours show where an acetowhite area is likely."
}


def marked_hours(mask: Mask, dial: Dial) -> Mask:
    """Tell, for hours 1 to 12, whether the mask reaches into that sector."""
    hours = dial.hour_map(mask.shape[1], mask.shape[0])[mask]
    return np.bincount(hours - 1, minlength=HOURS) >= LEAST_PIXELS


def _still_annotation(row: Row, position: int, picture: Path, outline: Path | None) -> Annotation:
    lesion = None
    if outline:
        with row.log.attempt(row.place("outline")):
            check_fit(outline, picture)
            lesion = bool(read_outline(outline).any())
    return Annotation(
        position,
        loader(picture, row.place("picture")),
        lesion=lesion,
        load_mask=partial(read_outline, outline) if outline else None,
        stage=row.need("stage", parse_stage),
        os=_os(row, picture),
        cervix=_cervix(row, picture),
    )


def _os(row: Row, picture: Path) -> tuple[float, float] | None:
    if not row.has("os_x") and not row.has("os_y"):
        known = _model_labels("annocerv_os.csv").get(fingerprint(picture))
        return (known[0], known[1]) if known else None
    x, y = row.need("os_x", cells.share), row.need("os_y", cells.share)
    return None if x is None or y is None else (x, y)


def _cervix(row: Row, picture: Path) -> tuple[float, ...] | None:
    if not any(map(row.has, _CERVIX_COLUMNS)):
        return _model_labels("annocerv_cervix.csv").get(fingerprint(picture))
    left, top, right, bottom = (row.need(column, _signed) for column in _CERVIX_COLUMNS)
    if left is None or top is None or right is None or bottom is None:
        return None
    if not (
        -1 <= left < min(right, 1)
        and -1 <= top < min(bottom, 1)
        and 0 < min(right, bottom) <= max(right, bottom) <= 2
    ):
        row.fault(
            "cervix_left", "must begin a box that lies on the picture, in shares of its sides"
        )
        return None
    return left, top, right, bottom


def _signed(text: str) -> float:
    return -cells.number(text[1:]) if text.startswith(("-", "−")) else cells.number(text)


@cache
def _model_labels(name: str) -> dict[str, tuple[float, ...]]:
    """Return a table of model-labelled places, by the fingerprint of the AnnoCerv picture."""
    table = files(__package__).joinpath(name).read_text(encoding="utf-8")
    _, *rows = csv.reader(table.splitlines())
    return {picture: tuple(map(float, places)) for picture, *places in rows}


_STAGE_WORDS = {
    Stage.SALINE: "saline",
    Stage.ACETIC: "acetic acetic-acid",
    Stage.ALCOHOL: "alcohol",
    Stage.IODINE: "iodine lugol",
}
SHEET_SCHEMA = sheet_schema(
    {
        "hours": "hour biopsy biopsies biopsy-hours biopsy-site biopsy-sites biopsy-position "
        "biopsy-positions clock clock-hours clock-position clock-positions o'clock",
        **{
            stage.value: " ".join(f"{w} {w}-time {w}-at {w}-s" for w in words.split())
            for stage, words in _STAGE_WORDS.items()
        },
        "stage": "",
        **EXAM,
        "outline": "mask",
        "os_x": "",
        "os_y": "",
        **dict.fromkeys(_CERVIX_COLUMNS, ""),
    }
)


def read_sheet(sheet: Sheet, fps: float) -> Dataset:
    if not {"hours", "outline"} & sheet.columns:
        raise InputError("A colposcopy sheet needs an hours column, or an outline column.")
    recordings = sheet.recordings()
    sheet.check_whole_minutes(list(Stage))
    cases: list[Case] = []
    examinations: dict[tuple[str, str], dict[Row, Path]] = defaultdict(dict)
    for path, rows in recordings:
        is_still = _is_still(sheet, path, rows[0])
        if path and is_still:
            first_only(rows, "recording")
            exam = rows[0].cells.get("exam", "").casefold()
            if not exam and "patient" not in sheet.columns:
                rows[0].fault("patient", "or exam must say which stills belong together")
            examinations[sheet.patient(rows, exam), exam][rows[0]] = path
        else:
            cases += _video(sheet, None if is_still is None else path, rows, fps)
    for (patient, _), pictures in sorted(examinations.items()):
        cases.append(_stills(sheet, patient, pictures))
    has_outlines = any(annotation.load_mask for case in cases for annotation in case.annotations)
    return Dataset(cases, caveats=NOT_BIOPSY_SITES if has_outlines else {})


def _is_still(sheet: Sheet, path: Path | None, row: Row) -> bool | None:
    """Tell whether the file is a still, or return None if it can't be read."""
    with sheet.log.attempt(row.place("recording")):
        if path and arrays.is_feature_file(path):
            if "stage" not in sheet.columns:
                raise InputError("A colposcopy's features need a file and a stage for each still.")
            check_still(path)
            return True
        return open_recording([path]).is_stills if path else None
    return None


def _video(sheet: Sheet, video: Path | None, rows: list[Row], fps: float) -> list[Case]:
    patient = sheet.patient(rows, video)
    part, hours = sheet.part(rows, patient), agreed(rows, "hours", parse_hours)
    if video and not any(row.has("hours") for row in rows):
        rows[0].fault("hours", "is empty. Write none if there was no biopsy")
    timed = [stage for stage in Stage if any(row.has(stage) for row in rows)]
    duration_s = sheet.duration(video, rows) if timed else None
    times_s = {}
    for stage in timed:
        given = [row for row in rows if time_in(row, stage, duration_s, fps) is not None]
        if (time_s := agreed(given, stage, cells.seconds)) is not None:
            times_s[stage] = time_s
    if not video:
        return []
    return [replace(video_case(patient, video, fps, [], part), hours=hours, stage_times_s=times_s)]


def _stills(sheet: Sheet, patient: str, pictures: dict[Row, Path]) -> Case:
    rows = list(pictures)
    has_hours = any(row.has("hours") for row in rows)
    if has_hours and any(row.has("outline") for row in rows):
        sheet.log.note("Where a case has hours, its outlines are not used.")
    if not has_hours and not any(row.has("outline") for row in rows):
        rows[0].fault("hours", "is empty. Write none if there was no biopsy, or give an outline")
    outlines = {} if has_hours else {row: row.get("outline", sheet.file) for row in rows}
    return Case(
        patient,
        min(map(fingerprint, pictures.values())),
        [
            _still_annotation(row, at, pictures[row], outlines.get(row))
            for at, row in enumerate(rows)
        ],
        is_stills=True,
        files=(*pictures.values(), *filter(None, outlines.values())),
        part=sheet.part(rows, patient),
        hours=agreed(rows, "hours", parse_hours),
    )


INDEX_SCHEMA = index_schema("path case stage outline", " ".join(("os_x", "os_y", *_CERVIX_COLUMNS)))


def read_index(rows: list[Row], index: Path, fps: float, log: ProblemLog) -> Dataset:
    cases: list[Case] = []
    folder = index.parent
    for name, stills in index_recordings(rows, "case"):
        annotations, pictures, outlines = [], [], []
        for position, row in enumerate(stills):
            picture, outline = index_still(row, "path", folder), index_still(row, "outline", folder)
            if picture and outline:
                annotations.append(_still_annotation(row, position, picture, outline))
                pictures.append(picture)
                outlines.append(outline)
        read = sorted(pictures, key=fingerprint) + outlines
        cases += index_case(name, stills, annotations, read, is_stills=True)
    return Dataset(cases, caveats=NOT_BIOPSY_SITES)


def draw_phantoms(seeds: range, fps: float) -> Dataset:
    return Dataset(
        [phantom_case(seed, _phantom_annotations(seed), is_stills=True) for seed in seeds]
    )


def _phantom_annotations(seed: int) -> list[Annotation]:
    kind, arguments = ColposcopyPhantom, (seed, seed % 5 == 0)
    truth, random = kind(*arguments), np.random.default_rng(seed)
    times_s = {stage: random.uniform(*steady) for stage, steady in truth.stages.items()}
    return [
        Annotation(
            t,
            lazy_picture(kind.picture, kind, arguments, t),
            lesion=bool(truth.biopsy_hours),
            load_mask=lazy_picture(kind.lesion_mask, kind, arguments, t),
            stage=stage,
            os=truth.centre(t),
        )
        for stage, t in times_s.items()
    ]


ANNOCERV = r"Case ?(\d+)/C\d+ ?(Aceto|Iod|Green)[^/]*\.jpe?g"

_SAME_PHOTOGRAPHS = {23: 1, 26: 16, 28: 21, 87: 55, 100: 98}


def read_annocerv(folder: Folder, fps: float, log: ProblemLog) -> Dataset:
    annotations: dict[int, list[Annotation]] = defaultdict(list)
    pictures: dict[int, list[Path]] = defaultdict(list)
    outlines: dict[int, list[Path]] = defaultdict(list)
    drawn = {path.with_suffix(""): path for _, path in folder.matching(r"C\d+ ?Aceto[^/]*\.png")}
    green = unoutlined = 0
    for number, (match, picture) in enumerate(folder.matching(ANNOCERV), 1):
        case, kind, place = int(match[1]), match[2].casefold(), nth("Picture", number)
        outline = drawn.get(picture.with_suffix(""))
        if kind == "green":
            green += 1
        elif kind == "aceto" and not outline:
            unoutlined += 1
        else:
            with log.attempt(place):
                annotations[case].append(
                    _annocerv_annotation(len(annotations[case]), picture, outline, place)
                )
                pictures[case].append(picture)
                outlines[case] += [outline] if outline else []
    cases = [
        Case(
            f"case{_SAME_PHOTOGRAPHS.get(case, case):03}",
            min(map(fingerprint, pictures[case])),
            annotations[case],
            is_stills=True,
            files=(*pictures[case], *outlines[case]),
        )
        for case in sorted(annotations)
        if outlines[case]
    ]
    log.left_out("pictures through a green filter, which is no stage", green)
    log.left_out("acetic pictures without an outline file", unoutlined)
    log.left_out("cases without any outline file", len(annotations) - len(cases))
    log.note("Only the magenta strokes, about acetowhite areas, are read.")
    return Dataset(cases, caveats=NOT_BIOPSY_SITES)


def _annocerv_annotation(
    position: int, picture: Path, outline: Path | None, place: str
) -> Annotation:
    check_still(picture)
    if outline is None:
        return Annotation(position, loader(picture, place), stage=Stage.IODINE)
    check_fit(outline, picture)
    load_mask = partial(read_magenta, outline)
    lesion = bool(load_mask().any())
    return Annotation(
        position, loader(picture, place), lesion=lesion, load_mask=load_mask, stage=Stage.ACETIC
    )


PUBLIC_DATASETS = {"annocerv": PublicDataset(ANNOCERV, read_annocerv)}
