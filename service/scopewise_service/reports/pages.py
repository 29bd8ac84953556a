"""Gathers the words and pictures of a printed report, which the HTML and the PDF only lay out."""

import io
from base64 import b64encode
from collections.abc import Sequence
from typing import Literal, TypedDict

from PIL import Image

from scopewise_media.drawing import timestamp
from scopewise_service.reports import ExamReport
from scopewise_service.tasks.base import CaptionedImage, counted, moment

_LARGEST_FIGURE, _LARGEST_IN_APPENDIX = 1000, 500
"""These pixels fill a half and a quarter of a page's width, at 300 dots an inch."""
TIMELINE_CAPTION = "The findings over the time of the recording"


class Figure(TypedDict):
    source: str
    """This is a data URL."""
    width: int
    height: int
    caption: str


class Page(TypedDict):
    title: str
    standing: str
    exam_id: str
    patient: list[tuple[str, str]]
    identity: str
    """This tells whose a loose sheet is."""
    received: str
    recording: str
    version: int
    review: list[str]
    assessment_title: str | None
    assessment: list[tuple[str, str]]
    conclusion: str
    warnings: list[str]
    gaps: list[str]
    timeline: Figure | None
    table: list[list[str]]
    footnote: str
    figures: list[Figure]
    appendix_title: str
    appendix: list[Figure]
    model: list[tuple[str, str]]
    disclaimer: str


def page_of(report: ExamReport) -> Page:
    read, summary, subject = report.result.input, report.summary, report.subject
    chart = timeline_of(report)
    frames = counted(read.frames_read, "frame" if read.duration_s else "picture")
    length = timestamp(summary.length_s, tenths=True)
    return Page(
        title=report.title,
        standing=report.standing,
        exam_id=report.exam_id,
        patient=report.patient_entries,
        identity=", ".join(filter(None, [subject.patient_name, subject.patient_id])),
        received=moment(report.created_at),
        recording=f"{length}, {frames} read" if read.duration_s else frames,
        version=report.version,
        review=report.review_lines,
        assessment_title=report.review.assessment_title if report.review else None,
        assessment=[(entry.concept.meaning, entry.text) for entry in report.assessment],
        conclusion=summary.conclusion,
        warnings=[warning.message for warning in summary.warnings],
        gaps=list(summary.gaps),
        timeline=_figure(chart, "png", TIMELINE_CAPTION) if chart else None,
        table=list(map(list, summary.table)),
        footnote=summary.footnote,
        figures=_photographs(summary.figures, report, _LARGEST_FIGURE),
        appendix_title="Each picture, judged alone by the model",
        appendix=_photographs(summary.appendix, report, _LARGEST_IN_APPENDIX),
        model=_model(report),
        disclaimer=report.disclaimer,
    )


def _model(report: ExamReport) -> list[tuple[str, str]]:
    model, seed = report.result.model, report.result.seed
    name = f"{model.name} {model.version}, SHA-256 {model.sha256[:12]}…, seed {seed}"
    return [
        ("Model", name if model.threshold is None else f"{name}, threshold {model.threshold}"),
        ("Trained on", model.trained_on),
        ("Intended use", model.intended_use),
    ]


def timeline_of(report: ExamReport) -> Image.Image | None:
    from scopewise_inference import tasks  # A sheet has no need of ONNX Runtime.

    whole = report.result.model_copy(update={"not_assessed": report.summary.not_assessed})
    chart = tasks.TASKS[whole.task].analyser.draw_timeline(whole)
    return None if chart is None else Image.fromarray(chart)


def _photographs(shown: Sequence[CaptionedImage], report: ExamReport, longest: int) -> list[Figure]:
    figures = []
    for image, caption in shown:
        picture = Image.open(io.BytesIO(report.pictures[image.url]))
        picture.thumbnail((longest, longest))
        figures.append(_figure(picture, "jpeg", caption))
    return figures


def _figure(picture: Image.Image, kind: Literal["jpeg", "png"], caption: str) -> Figure:
    file = io.BytesIO()
    picture.save(file, kind, quality=90, subsampling=0)
    source = f"data:image/{kind};base64,{b64encode(file.getvalue()).decode()}"
    return Figure(source=source, width=picture.width, height=picture.height, caption=caption)
