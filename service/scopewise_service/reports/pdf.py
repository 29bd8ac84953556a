"""Writes the PDF report, which Typst lays out from `page.typ`.

The words go in as JSON and never as source, so no text can become markup or name a file. Nothing is
written to disk. The fonts are Typst's own, and the system's serve only for what those lack.
"""

import json
import unicodedata
from functools import cache
from pathlib import Path
from typing import Any

import typst

from scopewise_service.reports import ExamReport
from scopewise_service.reports.pages import page_of

_TEMPLATE = Path(__file__).with_name("page.typ")
# Typst doesn't tell what its fonts cover. A character that they all lack gets the same box as a
# noncharacter, and so has that box's exact size.
_FIND_UNCOVERED = rb"""
#set text(top-edge: "bounds", bottom-edge: "bounds")
#context {
  let box = measure("\u{10FFFF}")
  metadata(sys.inputs.letters.codepoints().filter(letter => measure(letter) == box))
}
"""


def render_pdf(report: ExamReport) -> bytes:
    page = page_of(report)
    legible = _translated(page, _substitutes(set(json.dumps(page, ensure_ascii=False))))
    inputs = {"page": json.dumps(legible, ensure_ascii=False)}
    compiler = typst.Compiler(_TEMPLATE, font_paths=_fonts(), sys_inputs=inputs)
    content = compiler.compile(format="pdf", timestamp=int(report.issued_at.timestamp()))
    assert isinstance(content, bytes)
    return content


def _substitutes(letters: set[str]) -> dict[int, str]:
    """Return what to print in place of each character that would not be legible."""
    # JSON has escaped ASCII's control characters, so they are not among the letters.
    spaces = {chr(code) for code in range(32)}
    spaces |= {one for one in letters if one.isspace() or unicodedata.category(one) == "Cc"}
    surrogates = {one for one in letters if unicodedata.category(one) == "Cs"}
    unknown = "".join(one for one in letters - spaces - surrogates if not one.isascii())
    marks = {ord(one): f"[U+{ord(one):04X}]" for one in (*surrogates, *_uncovered(unknown))}
    return marks | dict.fromkeys(map(ord, spaces), " ")


def _uncovered(letters: str) -> list[str]:
    compiler = typst.Compiler(_FIND_UNCOVERED, font_paths=_fonts(), sys_inputs={"letters": letters})
    return list(json.loads(compiler.query("metadata", field="value", one=True)))


def _translated(value: Any, table: dict[int, str]) -> Any:
    if isinstance(value, dict):
        return {key: _translated(item, table) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_translated(item, table) for item in value]
    return value.translate(table) if isinstance(value, str) else value


@cache
def _fonts() -> typst.Fonts:
    return typst.Fonts(include_system_fonts=True, include_embedded_fonts=True)
