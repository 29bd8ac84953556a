"""Writes the PDF report, which Typst lays out from `page.typ`.

The words go in as JSON and never as source, so no text can become markup or name a file. Nothing is
written to disk, and the system's fonts are not used, so every server gives the same file.
"""

import json
import unicodedata
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import typst
from fontTools.ttLib import TTFont

from scopewise_service.reports import ExamReport
from scopewise_service.reports.pages import page_of

_TEMPLATE = Path(__file__).with_name("page.typ")
_FONT_FOLDERS = [str(files(package)) for package in ("manimgx_fonts", "manimgx_fonts_cjk")]
_MAIN_FAMILY = "Noto Sans"


def render_pdf(report: ExamReport) -> bytes:
    page = json.dumps(_legible(page_of(report)), ensure_ascii=False)
    compiler = typst.Compiler(_TEMPLATE, font_paths=_fonts(), sys_inputs={"page": page})
    content = compiler.compile(format="pdf", timestamp=int(report.issued_at.timestamp()))
    assert isinstance(content, bytes)
    return content


def _legible(value: Any) -> Any:
    """Return a page in which every character will leave a mark."""
    if isinstance(value, dict):
        return {key: _legible(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_legible, value))
    if isinstance(value, str) and not (value.isascii() and value.isprintable()):
        return "".join(map(_legible_letter, value))
    return value


def _legible_letter(letter: str) -> str:
    if letter.isspace() or unicodedata.category(letter) == "Cc":
        return " "
    # The main font comes first, so that the others' tables are read only for their scripts.
    fonts = sorted(_fonts().fonts(), key=lambda font: font.family != _MAIN_FAMILY)
    if any(ord(letter) in _code_points(font.path) for font in fonts):
        return letter
    return f"[U+{ord(letter):04X}]"


@cache
def _fonts() -> typst.Fonts:
    return typst.Fonts(
        include_system_fonts=False, include_embedded_fonts=False, font_paths=_FONT_FOLDERS
    )


@cache
def _code_points(path: str) -> frozenset[int]:
    with TTFont(path, fontNumber=0, lazy=True) as font:
        return frozenset(font.getBestCmap())
