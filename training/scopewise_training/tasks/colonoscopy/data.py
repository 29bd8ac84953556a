"""Reads colonoscopies from a sheet, an index or a public dataset, or draws them as phantoms.

A sheet says yes or no for each video, or gives the times at which a polyp is in view. HyperKvasir
and LDPolypVideo have videos labelled as a whole, and LDPolypVideo and PolypGen labelled frames.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from scopewise_media.frame import Mask
from scopewise_media.tasks.colonoscopy import ColonoscopyPhantom
from scopewise_schemas.errors import InputError
from scopewise_training.data import cells
from scopewise_training.data.cases import (
    Annotation,
    Case,
    Dataset,
    Part,
    ProblemLog,
    fingerprint,
    nth,
)
from scopewise_training.data.phantoms import lazy_picture, phantom_case, step_times_s
from scopewise_training.data.readers.folders import PICTURE, VIDEO, Folder, PublicDataset, only
from scopewise_training.data.readers.masks import check_fit, check_mask, read_mask
from scopewise_training.data.readers.recordings import (
    duration_of,
    labels_by_step,
    loader,
    shown_size,
    video_case,
)
from scopewise_training.data.sheets import (
    TIMES,
    Sheet,
    index_case,
    index_recordings,
    index_schema,
    index_still,
    sheet_schema,
    span_in,
)
from scopewise_training.data.tables import Row, TableSchema, agreed, in_order, read_bytes, read_rows

parse_polyp = cells.one_of({True: f"{cells.YES} polyp polyps", False: f"{cells.NO} no-polyp"})

SHEET_SCHEMA = sheet_schema(
    {
        "polyp": "polyps has-polyp polyp-seen polyp-found polyp-present lesion label",
        "start": f"{TIMES['start']} polyp-start",
        "end": f"{TIMES['end']} polyp-end",
    }
)


def read_sheet(sheet: Sheet, fps: float) -> Dataset:
    if "polyp" not in sheet.columns and not {"start", "end"} <= sheet.columns:
        raise InputError("A colonoscopy sheet needs a polyp column, or the columns start and end.")
    recordings = sheet.recordings()
    sheet.check_whole_minutes(list(TIMES))
    labels_frames = any(map(_is_timed, sheet.rows))
    cases = []
    for video, rows in recordings:
        patient = sheet.patient(rows, video)
        part, duration_s = sheet.part(rows, patient), sheet.duration(video, rows)
        lesion, spans = _labels(rows, duration_s, fps)
        if video and duration_s:
            # A video without a polyp has none in any frame.
            is_known = spans or (labels_frames and not lesion)
            frames = labels_by_step(spans, duration_s, fps, gap=False) if is_known else []
            annotations = [
                Annotation(step / fps, lesion=polyp) for step, polyp in enumerate(frames)
            ]
            cases.append(replace(video_case(patient, video, fps, annotations, part), lesion=lesion))
    return Dataset(cases)


def _labels(
    rows: list[Row], duration_s: float | None, fps: float
) -> tuple[bool | None, list[tuple[float, float, bool]]]:
    untimed = [row for row in rows if not _is_timed(row)]
    for row in untimed:
        if not row.has("polyp"):
            row.fault("polyp", "is empty. Write yes or no, or give a start and an end")
    whole = agreed(untimed, "polyp", parse_polyp)
    spans = []
    for row in filter(_is_timed, rows):
        (start_s, end_s), polyp = span_in(row, duration_s, fps), row.get("polyp", parse_polyp)
        if not row.has("end"):
            row.fault("end", "is empty")
        if polyp is False:
            continue
        if whole is False:
            row.fault("start", f"marks a polyp, but row {untimed[0].number} says there is none")
        if start_s is not None and end_s is not None:
            # However brief, a sighting marks a frame.
            spans.append((start_s, max(end_s, start_s + 1 / fps), True))
    return bool(whole or spans), spans


def _is_timed(row: Row) -> bool:
    return row.has("start") or row.has("end")


INDEX_SCHEMA = index_schema("path sequence order polyp", "mask")


def read_index(rows: list[Row], index: Path, fps: float, log: ProblemLog) -> Dataset:
    cases: list[Case] = []
    folder = index.parent
    for name, frames in index_recordings(rows, "sequence"):
        annotations, files = [], []
        for position, (_, row) in enumerate(in_order(frames, "order", cells.number)):
            picture, polyp = index_still(row, "path", folder), row.need("polyp", parse_polyp)
            mask = index_still(row, "mask", folder) if row.has("mask") else None
            if not picture:
                continue
            if mask:
                with row.log.attempt(row.place("mask")):
                    check_mask(mask, picture, polyp, log)
            load = loader(picture, row.place("path"))
            load_mask = partial(read_mask, mask) if mask else None
            annotations.append(Annotation(position / fps, load, lesion=polyp, load_mask=load_mask))
            files += [picture, mask] if mask else [picture]
        cases += index_case(name, frames, annotations, files)
    return Dataset(cases)


STILLS_SCHEMA = TableSchema.of(
    "the index of stills",
    "path label",
    "mask boxes sequence",
    label="polyp",
    group="patient",
    centre="center hospital",
    split="",
)


def read_stills(rows: list[Row], index: Path, fps: float, log: ProblemLog) -> Dataset:
    """Read a case from each row, with a mask, boxes or only a label."""
    cases: list[Case] = []
    for row in rows:
        picture, polyp = index_still(row, "path", index.parent), row.need("label", parse_polyp)
        mask = index_still(row, "mask", index.parent) if row.has("mask") else None
        boxes = None if mask else row.get("boxes", _parse_boxes)
        if not picture:
            continue
        annotation = Annotation(0, loader(picture, row.place("path")), lesion=polyp)
        if mask:
            with log.attempt(row.place("mask")):
                check_mask(mask, picture, polyp, log)
            annotation = replace(annotation, load_mask=partial(read_mask, mask))
        elif boxes:
            with log.attempt(row.place("boxes")):
                width, height = shown_size(picture)
                if any(left >= width or top >= height for left, top, _, _ in boxes):
                    raise InputError("A box lies outside its picture.")
            fill, edges = partial(_filled, boxes, picture), tuple(map(tuple, boxes))
            annotation = replace(annotation, load_mask=fill, is_box=True, boxes=edges)
        files, name = [picture, mask] if mask else [picture], row.cells["path"].casefold()
        cases += index_case(name, [row], [annotation], files, is_stills=True)
    return Dataset(cases)


def _parse_boxes(text: str) -> list[list[int]]:
    boxes = [re.split(r"[\s,]+", box.strip()) for box in text.split(";") if box.strip()]
    if any(len(box) != 4 for box in boxes):
        raise cells.CellError("must give left, top, right and bottom, with ; between boxes")
    pixels = [[max(round(cells.number(edge)), 0) for edge in box] for box in boxes]
    if any(right - left < 2 or bottom - top < 2 for left, top, right, bottom in pixels):
        raise cells.CellError("must give left, top, right and bottom in pixels, at least 2 apart")
    return pixels


def draw_phantoms(seeds: range, fps: float) -> Dataset:
    return Dataset(
        [phantom_case(n, _phantom_annotations(n, fps), patient=_colon_of(n)) for n in seeds]
    )


def _colon_of(seed: int) -> int:
    """Return the seed of a phantom's colon.

    Each colon is recorded twice, with its polyps and without. From video labels alone, a network
    with no pre-training can't otherwise find out what to look for.
    """
    return seed - seed % 2


def _phantom_annotations(seed: int, fps: float) -> list[Annotation]:
    kind, arguments = ColonoscopyPhantom, (_colon_of(seed), seed % 2 == 1)
    truth = kind(*arguments)
    return [
        Annotation(
            t,
            lazy_picture(kind.picture, kind, arguments, t),
            lesion=truth.has_polyp(t),
            load_mask=lazy_picture(kind.lesion_mask, kind, arguments, t),
        )
        for t in step_times_s(truth.duration_s, fps)
    ]


_FINDINGS = r"video-annotations\.csv|video-labels\.csv|hyper-kvasir-video-metadata\.csv"
_FRAMES = rf"((?:TrainValid|Test)/Images/\d+)/[^/]+{PICTURE}"
_VIDEOS = rf"videos[ _]with(out)?[ _]polyps/(?:[^/]+/)*[^/]+{VIDEO}"
POLYP_VIDEOS = f"{_FINDINGS}|{_FRAMES}|{_VIDEOS}"

_HYPERKVASIR_SCHEMA = TableSchema.of(
    "HyperKvasir's table", "videoID finding", videoID="file-name video-file"
)
_POLYP = re.compile(r"\bpolyps?\b")
_NOT_IN_THE_COLON = re.compile(r"stomach|gastric|duoden|oes[ao]phag|upper.gi")
_PERHAPS_GONE = re.compile(r"resected|removed|after polyp|polyp resection margin|stalk|retrieval")
_NORMAL = re.compile(r"normal (colon|mucosa).*|cecum( ileocecal valve)?|bbps.2.3")


def read_polyp_videos(folder: Folder, fps: float, log: ProblemLog) -> Dataset:
    cases = [
        *_hyperkvasir(folder, fps, log),
        *_whole_videos(folder, fps, log),
        *_ldpolypvideo_sequences(folder, fps, log),
    ]
    if any(case.part == "test" for case in cases):
        log.note("LDPolypVideo's Test folder is the test set. All other videos are for training.")
        return Dataset([replace(case, part=case.part or "train") for case in cases])
    return Dataset([replace(case, part=None) for case in cases])


def shows_a_polyp(finding: str) -> bool | None:
    """Read HyperKvasir's free text as a colon polyp, a normal colon, or None for neither."""
    if _NOT_IN_THE_COLON.search(finding) or _PERHAPS_GONE.search(finding):
        return None
    return True if _POLYP.search(finding) else False if _NORMAL.fullmatch(finding) else None


def _hyperkvasir(folder: Folder, fps: float, log: ProblemLog) -> Iterator[Case]:
    videos, seen = folder.by_name(rf"([^/]+){VIDEO}"), set()
    unclear = absent = 0
    for _, table in folder.matching(_FINDINGS):
        for row in read_rows(table, _HYPERKVASIR_SCHEMA, log):
            name = re.sub(f"{VIDEO}$", "", row.need("videoID", cells.identity) or "")
            if not name or name in seen:
                continue
            seen.add(name)
            polyp = shows_a_polyp(row.get("finding", cells.identity) or "")
            if name not in videos:
                absent += 1
            elif polyp is None or "upper-gi-tract" in videos[name][0].parts:
                unclear += 1
            else:
                with log.attempt(row.place("videoID")):
                    yield _labelled_whole(name, only(videos[name]), fps, polyp)
    log.left_out("HyperKvasir videos that are listed, but not in DATA", absent)
    log.left_out("HyperKvasir videos of neither a colon polyp nor a normal colon", unclear)


def _whole_videos(folder: Folder, fps: float, log: ProblemLog) -> Iterator[Case]:
    for number, (match, path) in enumerate(folder.matching(_VIDEOS), 1):
        polyp = not match[1]
        with log.attempt(nth("LDPolypVideo's video", number)):
            yield _labelled_whole(f"{'polyp' if polyp else 'normal'}-{path.stem}", path, fps, polyp)


def _labelled_whole(name: str, video: Path, fps: float, polyp: bool) -> Case:
    duration_of(video)
    return replace(video_case(name, video, fps, []), lesion=polyp)


def _ldpolypvideo_sequences(folder: Folder, fps: float, log: ProblemLog) -> Iterator[Case]:
    box_files = folder.by_name(r"((?:TrainValid|Test)/Annotations/\d+/[^/]+)\.txt")
    for number, (name, frames) in enumerate(folder.by_name(_FRAMES).items(), 1):
        annotations, files = [], list(frames)
        for position, frame in enumerate(frames):
            place = f"{nth('LDPolypVideo sequence', number)}, frame {position + 1}"
            annotation = Annotation(position / fps, loader(frame, place))
            labels = f"{name.replace('/images/', '/annotations/')}/{frame.stem.casefold()}"
            if labels in box_files:
                with log.attempt(place):
                    boxes = _read_boxes(only(box_files[labels]))
                    fill = partial(_filled, boxes, frame) if boxes else None
                    annotation = replace(
                        annotation, lesion=bool(boxes), load_mask=fill, is_box=True
                    )
                    files += box_files[labels]
            else:
                log.note("Some frames of LDPolypVideo have no annotation file, and no label.")
            annotations.append(annotation)
        log.note(f"LDPolypVideo's frames have no times, and are read as {fps:g} a second.")
        part: Part = "test" if name.startswith("test") else "train"
        patient = name.replace("/images/", "-")
        yield Case(patient, fingerprint(frames[0]), annotations, files=tuple(files), part=part)


def _read_boxes(path: Path) -> list[list[int]]:
    """Return each box as left, top, right and bottom."""
    words = read_bytes(path, "its annotation").removeprefix(b"\xef\xbb\xbf").split()
    numbers = [int(word) for word in words if re.fullmatch(rb"-?\d{1,9}", word)]
    if not numbers or not len(words) == len(numbers) == 1 + 4 * numbers[0]:
        raise InputError("Its annotation must be a count of polyps, then four numbers for each.")
    return [[max(0, n) for n in numbers[at : at + 4]] for at in range(1, len(numbers), 4)]


def _filled(boxes: list[list[int]], frame: Path) -> Mask:
    mask = np.zeros(shown_size(frame)[::-1], bool)
    for left, top, right, bottom in boxes:
        mask[top:bottom, left:right] = True
    return mask


POLYPGEN = rf"(?:images_(?=seq\d+/)|(?=seq\d+_neg/))(seq\d+(?:_neg)?)/[^/]+{PICTURE}"

_LOOK_ALIKE = [
    "seq1 seq2",
    "seq5 seq13 seq14",
    "seq7 seq8",
    "seq1_neg seq11_neg",
    "seq2_neg seq12_neg",
    "seq4_neg seq5_neg seq6_neg seq7_neg",
    "seq8_neg seq9_neg seq10_neg",
    "seq14_neg seq15_neg",
    "seq18_neg seq20_neg seq23_neg",
]
"""PolypGen names no patients, so these groups are model-labelled from the pictures.

Their sequences share a scene or a screen layout, and so perhaps a patient.
"""
_PATIENTS = {name: group.split()[0] for group in _LOOK_ALIKE for name in group.split()}


def read_polypgen(folder: Folder, fps: float, log: ProblemLog) -> Dataset:
    masks = folder.by_name(rf"masks_(seq\d+/[^/]+?)(?:_mask)?{PICTURE}")
    cases = []
    for number, (name, frames) in enumerate(folder.by_name(POLYPGEN).items(), 1):
        annotations, files = [], list(frames)
        for position, frame in enumerate(frames):
            place = f"{nth('Sequence', number)}, frame {position + 1}"
            if name.endswith("_neg"):
                annotations.append(Annotation(position / fps, loader(frame, place), lesion=False))
            elif found := masks.get(f"{name}/{frame.stem.casefold()}"):
                with log.attempt(f"{place}, mask"):
                    annotations.append(_masked(position / fps, frame, only(found), place))
                    files += found
            else:
                log.problem(f"{place}: its mask is missing.")
        patient = _PATIENTS.get(name, name)
        cases.append(Case(patient, fingerprint(frames[0]), annotations, files=tuple(files)))
    singles = folder.matching(rf"images_C\d/[^/]+{PICTURE}")
    log.left_out("single frames, which belong to no sequence", len(singles))
    log.note(f"PolypGen's frames have no times, and are read as {fps:g} a second.")
    log.note("PolypGen names no patients. Sequences that look alike count as one patient.")
    return Dataset(cases)


def _masked(time_s: float, frame: Path, mask: Path, place: str) -> Annotation:
    check_fit(mask, frame)
    load_mask = partial(read_mask, mask)
    return Annotation(
        time_s, loader(frame, place), lesion=bool(load_mask().any()), load_mask=load_mask
    )


PUBLIC_DATASETS = {
    "hyperkvasir-ldpolypvideo": PublicDataset(POLYP_VIDEOS, read_polyp_videos),
    "polypgen": PublicDataset(POLYPGEN, read_polypgen),
}
