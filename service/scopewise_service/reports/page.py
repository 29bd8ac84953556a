"""One printable page that needs no other file and runs no script."""

import io
from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from scopewise_inference.tasks import TASKS
from scopewise_media.charts import timestamp
from scopewise_service.reports.digests.base import counted
from scopewise_service.reports.report import DISCLAIMER, Report

_LARGEST = (1000, 1000)
"""Half a page's width, at 300 dots an inch."""
_TEMPLATES = Environment(
    loader=PackageLoader(__package__, ""),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(report: Report) -> bytes:
    read, timeline = (
        report.result.input,
        TASKS[report.result.task].analyser.draw_timeline(report.result),
    )
    frames = counted(read.frames_read, "frame" if read.duration_s else "picture")
    page = _TEMPLATES.get_template("page.html").render(
        report=report,
        result=report.result,
        digest=report.digest,
        disclaimer=DISCLAIMER,
        recording=f"{timestamp(read.duration_s)}, {frames} read" if read.duration_s else frames,
        timeline=None if timeline is None else _data_url(Image.fromarray(timeline), "png"),
        figures=[
            (_photograph(report.pictures[figure.image.url]), figure.caption)
            for figure in report.digest.figures
        ],
    )
    return page.encode()


def _photograph(png: bytes) -> str:
    image = Image.open(io.BytesIO(png))
    image.thumbnail(_LARGEST)
    return _data_url(image, "jpeg")


def _data_url(image: Image.Image, kind: str) -> str:
    file = io.BytesIO()
    image.save(file, kind, quality=90, subsampling=0)
    return f"data:image/{kind};base64,{b64encode(file.getvalue()).decode()}"
