import numpy as np
import pytest

from scopewise_media.frame import Box, Frame
from scopewise_training.data.cases import Annotation, CaseSample
from tests.training.data.files import patch, read, still, text

COLUMNS = "cervix_left,cervix_top,cervix_right,cervix_bottom"


@pytest.fixture(params=["case", "patient"], ids=["index", "sheet"])
def read_box(tmp_path, request):
    still(tmp_path / "a.png")
    still(tmp_path / "o.png", patch(255))
    table = f"path,{request.param},stage,outline,{COLUMNS}\na.png,1,acetic,o.png,"
    return lambda cells: read("colposcopy", text(tmp_path / "cases.csv", table + cells))


@pytest.mark.parametrize(("cells", "box"), [("0.1,0,0.9,1.2", (0.1, 0, 0.9, 1.2)), (",,,", None)])
def test_the_cervixs_box_is_optional(read_box, cells, box):
    [case] = read_box(cells).sound().cases

    assert case.annotations[0].cervix == box


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("0.1,0.1,0.9,", "cervix_bottom is empty"),
        ("0.1,Jane,0.9,0.9", "cervix_top must be a number"),
        ("0.9,0.1,0.1,0.9", "must begin a box that lies on the picture"),
        ("0,0,30,20", "in shares of its sides"),
    ],
)
def test_a_bad_box_gets_its_cause(read_box, cells, cause):
    [problem] = read_box(cells).problems

    assert problem.startswith("Row 2")
    assert cause in problem


def test_the_cervix_is_the_ellipse_in_its_box_and_is_cropped_with_its_picture():
    picture, crop = np.zeros((100, 200, 3), np.uint8), Box(20, 0, 200, 100)
    annotation = Annotation(0, cervix=(0.25, -0.6, 0.75, 0.6))

    cervix = CaseSample(annotation, Frame(0, crop.crop(picture), crop), picture).cervix()

    pixels = np.argwhere(cervix)
    assert (cervix.shape, *pixels.min(0), *pixels.max(0)) == ((100, 180), 0, 30, 59, 129)
    assert len(pixels) == pytest.approx(np.pi * 50 * 60 / 2, rel=0.01)
