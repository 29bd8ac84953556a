"""Parses what people type into a cell. A parser's error completes the sentence "The cell ..."."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import TypeVar

from scopewise_training.data.cases import Part

T = TypeVar("T")
Parser = Callable[[str], T]

BECAME_A_DATE = (
    "is a date, as a spreadsheet makes of entries like 11-1. "
    "Format the column as text, and type it again"
)
INVISIBLE = re.compile("[\x00\x1a\u200b\ufeff]")
"""Exports and pasted text leave these. They would make two patients of one."""
_MONTH = "(jan|feb|m[aä]r|mrz|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]{0,6}"
_DATE = re.compile(
    r"((19|20)\d\d([-/.]\d\d?){2}|(\d\d?[-/.]){2}(19|20)\d\d|(\d\d?[/.]){2}\d\d"
    rf"|\d\d?[-/. ]+{_MONTH}\.?([-/. ]+\d{{2,4}})?|{_MONTH}[-/. ]+\d{{1,4}}(, \d{{4}})?)"
    r"([ t]\d\d?:\d\d.*)?",
    re.I,
)
_NUMBER = re.compile(r"(\d{1,15}([.,]\d*)?|[.,]\d+)([eE][-+]?\d\d?)?")
_SPACED_THOUSANDS = re.compile(r"\d{1,3}(\s\d{3})+([.,]\d+)?")
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．，：", "0123456789.,:")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_CLOCK = re.compile(r"(?:(\d{1,3}):(?=[0-5]?\d:))?(\d{1,4}):([0-5]\d(?:[.,]\d+)?)")
_SPOKEN_TIME = re.compile(r"(?:(\d+) ?(?:min|m) ?)?(?:([\d.,]+) ?(?:s|secs?|seconds?))?", re.I)


class CellError(ValueError):
    """Says what is wrong with a cell. It never quotes the cell, which may name a patient."""


def key(text: str) -> str:
    """Return a spelling without its case, spaces, hyphens and closing punctuation."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return re.sub(r"[\s_\-\u200b\ufeff]+", "", folded).rstrip(".,;:。")


def is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text))


def label(text: str) -> str:
    if is_date(text):
        raise CellError(BECAME_A_DATE)
    if re.fullmatch(r"#[A-Z/0]+[!?]?|#+|\?+|(?i:nan|n/a|null)", text):
        raise CellError("holds an error or a placeholder in place of a value")
    return " ".join(unicodedata.normalize("NFC", text).split())


def identity(text: str) -> str:
    """Parse a name.

    Names that differ only in letter case are one name, or a patient could cross a split.
    """
    name = unicodedata.normalize("NFKC", label(text)).casefold()
    if re.fullmatch(r"\d[.,]\d+e\+\d+", name):
        raise CellError(
            "was rounded by a spreadsheet. Format the column as text, and type it again"
        )
    return re.sub(r"^(\d+)\.0$", r"\1", name)


def phase_key(text: str) -> str:
    """Return what the spellings of one phase share. A number keeps its minus sign."""
    return text if re.fullmatch(r"-\d+", text) else re.sub(r"^(\d+)\.0$", r"\1", key(text))


def centre(text: str) -> str:
    """Parse a hospital's name. A closing full stop makes no other hospital."""
    return identity(text).rstrip(".")


def _plain_digits(text: str) -> str:
    """Undo an East Asian keyboard's wide digits, and spaces between thousands."""
    text = text.translate(_FULL_WIDTH)
    return "".join(text.split()) if _SPACED_THOUSANDS.fullmatch(text) else text


def number(text: str) -> float:
    text = _plain_digits(text)
    if "," in text and _THOUSANDS.fullmatch(text):
        raise CellError("has a comma that may mark thousands or decimals. Write 1234 or 1.2340")
    if not _NUMBER.fullmatch(text):
        label(text)
        raise CellError("must be a number from 0 up, written as 12 or 12.5")
    return float(text.replace(",", "."))


def whole_number(text: str) -> int:
    text = _plain_digits(text)
    if not _NUMBER.fullmatch(label(text)) or _THOUSANDS.fullmatch(text) or number(text) % 1:
        raise CellError("must be a whole number from 0 up, with no separators")
    return int(number(text))


def share(text: str) -> float:
    if number(text) > 1:
        raise CellError("must be a share of the picture, from 0 to 1")
    return number(text)


def seconds(text: str) -> float:
    """Parse a time given as seconds, mm:ss or h:mm:ss."""
    text = _plain_digits(text)
    if clock := _CLOCK.fullmatch(text):
        hour, minute, second = int(clock[1] or 0), int(clock[2]), float(clock[3].replace(",", "."))
        # Excel shows a typed 25:30 as 25:30:00, and no recording lasts a day.
        return (
            hour * 60 + minute if hour >= 24 and not second else hour * 3600 + minute * 60 + second
        )
    if text and (spoken := _SPOKEN_TIME.fullmatch(text)):
        return 60 * number(spoken[1] or "0") + number(spoken[2] or "0")
    if not _NUMBER.fullmatch(label(text)):
        raise CellError("must be a time from the recording's start: 90, 1:30 or 0:01:30")
    return number(text)


def may_be_minutes(text: str) -> bool:
    """Tell whether it reads as h:mm:00, which some spreadsheets make of a typed mm:ss."""
    return bool(re.fullmatch(r"([01]?\d|2[0-3]):\d\d:00", text))


def one_of(spellings: Mapping[T, str]) -> Parser[T]:
    """Make a parser for a fixed set of values.

    `spellings` gives each value's words, its usual one first.
    """
    values = {key(word): value for value, words in spellings.items() for word in words.split()}

    def parse(text: str) -> T:
        if key(label(text)) not in values:
            usual = (words.split()[0] for words in spellings.values())
            raise CellError(f"must be one of {', '.join(usual)}")
        return values[key(text)]

    return parse


YES, NO = "yes y true 1 1.0 positive present", "no n false 0 0.0 negative absent none normal"
_PARTS: dict[Part, str] = {
    "train": "train training",
    "validation": "validation val valid dev",
    "test": "test testing",
}
part = one_of(_PARTS)

_GROUPED = (
    r"[1-9]\d{0,2}\.\d{3}",
    "has a point that may mark thousands or decimals. Write 1234 or 1.2340",
)
AMBIGUOUS_WITH_SEMICOLONS: dict[Parser[object], tuple[str, str]] = {
    number: _GROUPED,
    seconds: _GROUPED,
}
"""Semicolons are a sign of decimal commas, with which these patterns have two meanings."""


def ambiguous_with_semicolons(pattern: str, problem: str) -> Callable[[Parser[T]], Parser[T]]:
    """Make a parser refuse cells of this pattern in a table that is separated by semicolons."""

    def register(parse: Parser[T]) -> Parser[T]:
        AMBIGUOUS_WITH_SEMICOLONS[parse] = pattern, problem
        return parse

    return register
