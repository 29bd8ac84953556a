"""The PDF is read back by PDFium."""

import pytest
from pypdfium2 import PdfDocument

from scopewise_service.reports.pdf import render_pdf
from tests.service.reports import made
from tests.service.reports.reading import pages_of, text_of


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
        ("Nguyễn Łódź αιμορραγία кровотечение 出血 출혈", None),
        ('#read("pdf.py") *a* $x$ <b>c</b> // d \\ -- https://example.invalid', None),
        ("ཀ a\x00b", "[U+0F40] a b"),
    ],
)
def test_typed_text_stays_text(typed, printed):
    pdf = with_reason(typed)

    assert (printed or typed) in text_of("pdf", pdf)
    assert b"/URI" not in pdf


def test_a_long_word_stays_on_the_page():
    page = PdfDocument(with_reason("W" * 200))[0]

    within = page.get_textpage().get_text_bounded(right=page.get_width())

    assert within.count("W") >= 200


def test_a_long_exam_makes_no_longer_a_file():
    short, long = (render_pdf(made.report(made.colonoscopy(count))) for count in (10, 1080))

    assert len(pages_of(long)) == len(pages_of(short))
    assert len(long) < 200_000
