"""The PDF is read back by PDFium."""

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from pypdfium2 import PdfDocument

from scopewise_service.reports.pdf import _fonts, render_pdf
from tests.service.reports import made
from tests.service.reports.reading import pages_of, text_of


@pytest.fixture(autouse=True)
def system_fonts(tmp_path, monkeypatch):
    """Make an empty folder the system's only one of fonts."""
    (tmp_path / "fonts.conf").write_text(f"<fontconfig><dir>{tmp_path}</dir></fontconfig>")
    monkeypatch.setenv("FONTCONFIG_FILE", str(tmp_path / "fonts.conf"))
    _fonts.cache_clear()
    yield tmp_path
    _fonts.cache_clear()


def save_font(path, letter):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((400, 700))
    pen.lineTo((800, 0))
    pen.closePath()
    glyphs = {".notdef": TTGlyphPen(None).glyph(), "triangle": pen.glyph()}
    font = FontBuilder(1000)
    font.setupGlyphOrder(list(glyphs))
    font.setupCharacterMap({ord(letter): "triangle"})
    font.setupGlyf(glyphs)
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (900, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "One", "styleName": "Regular", "psName": "One"})
    font.setupOS2()
    font.setupPost()
    font.save(path)


def with_reason(reason):
    assessment = {"adequacy": "inadequate", "inadequate_reason": reason}
    reviews = [made.review("rejected", assessment=assessment)]
    return render_pdf(made.report(made.outlined_colposcopy(stills=1), reviews=reviews))


def test_every_page_is_numbered_and_marked_and_the_last_is_signed_under_the_caveats():
    report = made.report(made.outlined_colposcopy(stills=24))

    pages = pages_of(render_pdf(report))

    assert len(pages) > 1
    for number, page in enumerate(pages, 1):
        assert f"{report.exam_id}, version 1. Preliminary and machine-made." in page
        assert f"Page {number} of {len(pages)}" in page
    assert made.WARNING in pages[0]
    assert f"{report.disclaimer} Name Signature Date" in pages[-1]


@pytest.mark.parametrize(
    ("typed", "printed"),
    [
        ("Nguyễn Łódź αιμορραγία кровотечение ≥ 5 µm", None),
        ('#read("pdf.py") *a* $x$ <b>c</b> // d \\ -- https://example.invalid', None),
        ("ཀ a\x00b 出😀", "[U+0F40] a b [U+51FA][U+1F600]"),
    ],
)
def test_typed_text_stays_text(typed, printed):
    pdf = with_reason(typed)

    assert (printed or typed) in text_of("pdf", pdf)
    assert b"/URI" not in pdf


def test_a_font_of_the_system_prints_what_typsts_own_lack(system_fonts):
    save_font(system_fonts / "one.ttf", "出")

    assert "出[U+8840]" in text_of("pdf", with_reason("出血")).replace(" ", "")


def test_a_long_word_stays_on_the_page():
    page = PdfDocument(with_reason("W" * 200))[0]

    within = page.get_textpage().get_text_bounded(right=page.get_width())

    assert within.count("W") >= 200


def test_a_long_exam_makes_no_longer_a_file():
    short, long = (render_pdf(made.report(made.colonoscopy(count))) for count in (10, 1080))

    assert len(pages_of(long)) == len(pages_of(short))
    assert len(long) < 200_000
