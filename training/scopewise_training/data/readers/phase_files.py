"""Reads files with a phase for each frame, and lists the phases of the public datasets."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, zip_longest
from pathlib import Path
from sys import intern

from scopewise_schemas.errors import InputError
from scopewise_training.data.cells import CellError, key, whole_number
from scopewise_training.data.tables import NoTableError, plain_heading, read_records

_FRAME = re.compile(r"frames?(no|num|number|id|idx|index)?")
_COUNTER = re.compile(r"|index|idx|time|sec|seconds?")
"""These number the rows where no column is headed as a frame. pandas leaves the heading empty."""
_AFFIXES = r"(y|phases?|steps?|labels?|class|model|name|id|idx)*"
_PHASE = re.compile(r"(phase|steps?|label)")
_TRUE = re.compile(f"{_AFFIXES}(truth|true|gt|groundtruth|actual){_AFFIXES}")
_TARGET = re.compile(f"{_AFFIXES}(target|reference){_AFFIXES}")
"""Beside a column of phases, these may hold something else, such as the organ that is worked on."""
_PREDICTED = re.compile(f"{_AFFIXES}(preds?|predicted|predictions?|output|guess|hat){_AFFIXES}")
_MISSPELT_IN_DOWNLOADS = {
    "phacoemulsificiation": "phacoemulsification",
    "hydrodissetion": "hydrodissection",
}


@dataclass(frozen=True)
class PhaseProtocol:
    """Lists a public dataset's phases, and says how its files count."""

    phases: tuple[str, ...]
    label_fps: float
    """Its files count frames at this rate."""
    first_number: int = 0
    """Its first phase has this number."""

    def phase_of(self, label: str) -> str:
        """Return the phase, from its name in any case, or from its number in this dataset."""
        spelling = key(label) if label[:1].isalpha() else str(_whole(label.strip()))
        try:
            return self._spellings[_MISSPELT_IN_DOWNLOADS.get(spelling, spelling)]
        except KeyError:
            last_number = self.first_number + len(self.phases) - 1
            raise InputError(
                f"A phase is none of {', '.join(self.phases)}, "
                f"nor a number from {self.first_number} to {last_number}."
            ) from None

    @cached_property
    def _spellings(self) -> dict[str, str]:
        numbered = enumerate(self.phases, self.first_number)
        return {spelling: name for n, name in numbered for spelling in (str(n), key(name))}


_CHOLECYSTECTOMY = (
    "Preparation", "CalotTriangleDissection", "ClippingCutting", "GallbladderDissection",
    "GallbladderPackaging", "CleaningCoagulation", "GallbladderRetraction",
)  # fmt: skip
_HYSTERECTOMY = (
    "Preparation", "Dividing Ligament and Peritoneum", "Dividing Uterine Vessels and Ligament",
    "Transecting the Vagina", "Specimen Removal", "Suturing", "Washing",
)  # fmt: skip
_CATARACTS = (
    "Idle", "Toric Marking", "Implant Ejection", "Incision", "Viscodilatation", "Capsulorhexis",
    "Hydrodissection", "Nucleus Breaking", "Phacoemulsification", "Vitrectomy",
    "Irrigation/Aspiration", "Preparing Implant", "Manual Aspiration", "Implantation",
    "Positioning", "OVD Aspiration", "Suturing", "Sealing Control", "Wound Hydratation",
)  # fmt: skip
_CATARACT_101 = (
    "Incision", "Viscous agent injection", "Rhexis", "Hydrodissection", "Phacoemulsification",
    "Irrigation and aspiration", "Capsule polishing", "Lens implant setting-up",
    "Viscous agent removal", "Tonifying and antibiotics",
)  # fmt: skip

PROTOCOLS = {
    "cholec80": PhaseProtocol(_CHOLECYSTECTOMY, label_fps=25),
    "m2cai16": PhaseProtocol(("TrocarPlacement", *_CHOLECYSTECTOMY), label_fps=25),
    "autolaparo": PhaseProtocol(_HYSTERECTOMY, label_fps=1, first_number=1),
    "cataracts": PhaseProtocol(_CATARACTS, label_fps=30),
    "cataract101": PhaseProtocol(_CATARACT_101, label_fps=25, first_number=1),
}


def read_phase_file(
    path: Path, title: str = "the phase file", *, predicted: bool = False
) -> list[tuple[int, str]]:
    """Return frame numbers, which rise, and their labels as written.

    Errors call the file `title`. Of true and predicted phases side by side, `predicted` chooses.
    """
    try:
        separator, records, _ = read_records(path, title, _is_first)
    except NoTableError:
        raise InputError(f"There are no rows of a frame number and a phase in {title}.") from None
    first = next(records)
    columns = None
    if (frame_at := _frame_column(first[1])) is not None:
        columns = frame_at, phase_column(first[1], title, predicted=predicted)
    frame_at, phase_at = columns or (0, 1)
    width = len(first[1]) if columns else 2
    labels: list[tuple[int, str]] = []
    latest = -1
    for row, cells in records if columns else chain([first], records):
        if len(cells) != width:
            cells = _fitted(cells, width, separator)
        if len(cells) != width or not cells[phase_at] or (frame := _whole(cells[frame_at])) < 0:
            if cells == first[1] and columns:
                continue
            raise InputError(f"Row {row} of {title} is not a frame number and a phase.")
        if frame <= latest:
            raise InputError(f"Row {row} of {title}: the frame number does not rise.")
        labels.append((latest := frame, intern(cells[phase_at])))
    if not labels:
        raise InputError(f"There are no rows below the header of {title}.")
    return labels


def _is_first(cells: list[str]) -> bool:
    return len(cells) > 1 and bool(
        (cells[1] and _whole(cells[0]) >= 0) or _frame_column(cells) is not None
    )


def _frame_column(cells: list[str]) -> int | None:
    """Return the position of the frame numbers, if these cells are a header."""
    frames = _headed(cells, _FRAME) or _headed(cells[:1], _COUNTER)
    return frames[0] if len(frames) == 1 and names_phases(cells) else None


def names_phases(header: list[str]) -> bool:
    return any(_headed(header, pattern) for pattern in (_PHASE, _TRUE, _TARGET, _PREDICTED))


def phase_column(header: list[str], title: str, *, predicted: bool) -> int:
    """Return the position of the predicted phases, or else of the true ones."""
    patterns = [_PREDICTED, _PHASE] if predicted else [_TRUE, _PHASE, _TARGET]
    if len([heading for heading in header[1:] if heading]) == 1:  # There is no other to take.
        patterns += [_TRUE, _TARGET, _PREDICTED]
    found = next(filter(None, (_headed(header, pattern) for pattern in patterns)), list[int]())
    if len(found) != 1:
        kind, heading = ("predicted", "pred") if predicted else ("true", "truth")
        raise InputError(
            f"It is not clear which column of {title} holds the {kind} phases. "
            f"Head that one {heading}, and no other."
        )
    return found[0]


def may_hide_prediction(path: Path, title: str) -> bool:
    """Tell whether no column is headed as the prediction, and a second one holds phases too."""
    (_, header), *rows = read_records(path, title, _is_first).rows
    if (frame_at := _frame_column(header)) is None or _headed(header, _PREDICTED):
        return False
    phase_at = phase_column(header, title, predicted=True)
    columns = list(zip_longest(*(cells for _, cells in rows), fillvalue=""))
    phases = set(map(key, set(columns[phase_at])))
    return any(
        sum(key(cell) in phases for cell in column) > len(rows) / 2
        for at, column in enumerate(columns)
        if at not in (frame_at, phase_at, *_headed(header, _TRUE))
    )


def _headed(header: list[str], pattern: re.Pattern[str]) -> list[int]:
    return [at for at, cell in enumerate(header) if pattern.fullmatch(plain_heading(cell))]


def _fitted(cells: list[str], width: int, separator: str) -> list[str]:
    if separator == " ":  # The phase's name has spaces too.
        return [*cells[: width - 1], " ".join(cells[width - 1 :])]
    return cells if any(cells[width:]) else (cells + [""] * width)[:width]


def _whole(cell: str) -> int:
    """Return a cell's whole number, or -1 if it holds none."""
    if cell.isdecimal() and len(cell) < 16:
        return int(cell)
    with suppress(CellError):
        return whole_number(cell)
    return -1
