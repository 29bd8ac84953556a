"""Tiny files in the forms that datasets come in."""

import zlib

import av
import numpy as np
import openpyxl
from PIL import Image

from scopewise_schemas.base import Task
from scopewise_training.sources import open_dataset


def _made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def text(path, content):
    _made(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def video(path, seconds, rate=5):
    """Its brightness is 20 times the second."""
    with av.open(_made(path), "w") as container:
        container.metadata["title"] = path.name
        stream = container.add_stream("mpeg4", rate, width=32, height=32, bit_rate=10**6)
        for tick in range(round(seconds * rate)):
            grey = np.full((32, 32, 3), 20 * int(tick / rate) % 256, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(grey, "rgb24")))
        container.mux(stream.encode(None))
    return path


def still(path, pixels=None, **options):
    if pixels is None:
        random = np.random.default_rng(zlib.crc32(f"{path.parent.name}/{path.name}".encode()))
        pixels = random.integers(0, 256, (24, 32), np.uint8)
    Image.fromarray(pixels).save(_made(path), **options)
    return path


def patch(colour, ground=0):
    """A picture with 4 rows of 8 pixels in this colour, at its top left."""
    pixels = np.full((24, 32, *np.shape(colour)), ground, np.uint8)
    pixels[:4, :8] = colour
    return pixels


def workbook(path, *worksheets, merged=""):
    """A cell is a value, or a value and its number format. `merged` lists ranges such as A2:A3."""
    book = openpyxl.Workbook()
    for rows in worksheets:
        sheet = book.create_sheet()
        for row, cells in enumerate(rows, 1):
            for column, cell in enumerate(cells, 1):
                value, shown = cell if isinstance(cell, tuple) else (cell, None)
                written = sheet.cell(row, column, value)
                written.number_format = shown or written.number_format
        for cells in merged.split():
            sheet.merged_cells.add(cells)
    book.save(_made(path))
    return path


def read(task, data, fps=1, **options):
    return open_dataset(Task(task), str(data), fps, **options)


def phases(case):
    return [annotation.phase for annotation in case.annotations]


def lesions(case):
    return [annotation.lesion for annotation in case.annotations]
