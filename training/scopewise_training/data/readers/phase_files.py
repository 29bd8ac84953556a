"""Reads files with a phase for each frame, and lists the phases of the public datasets."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from sys import intern

from scopewise_schemas.errors import InputError
from scopewise_training.data.cells import CellError, key, whole_number
from scopewise_training.data.tables import NoTableError, read_records

_FRAME_HEADINGS = {"frame", "frames", "frameno", "framenumber", "frameid"}
_PHASE_HEADINGS = {"phase", "step", "steps", "label", "prediction"}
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


def read_phase_file(path: Path, title: str = "the phase file") -> list[tuple[int, str]]:
    """Return frame numbers, which rise, and their labels as written.

    Errors call the file `title`.
    """
    try:
        separator, records = read_records(path, title, _is_first)
    except NoTableError:
        raise InputError(f"There are no rows of a frame number and a phase in {title}.") from None
    first = next(records)
    columns = _columns(first[1])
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
    return len(cells) > 1 and bool((cells[1] and _whole(cells[0]) >= 0) or _columns(cells))


def _columns(header: list[str]) -> tuple[int, int] | None:
    frames = [at for at, cell in enumerate(header) if key(cell) in _FRAME_HEADINGS]
    phases = [at for at, cell in enumerate(header) if key(cell) in _PHASE_HEADINGS]
    return (frames[0], phases[0]) if len(frames) == len(phases) == 1 else None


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
