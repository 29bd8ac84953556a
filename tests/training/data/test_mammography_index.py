import re

import pytest

from tests.media.recordings import dicom, save
from tests.training.data.files import lesions, patch, read, still, text

INDEX = """path,mask,label,group,centre,split,side,view,birads,density
a.png,mass.png,malignant,P1,North,test,R,CC,5,2
b.png,blank.png,benign,p1,,,L,cc,0,2
c.png,mass.png,benign,P1,North,test,L,MLO,4a,2
d.png,,benign,P2,South,train,R,CC,,3
"""


@pytest.fixture
def read_table(tmp_path):
    for name in "abcd":
        still(tmp_path / f"{name}.png")
    still(tmp_path / "mass.png", patch(255))
    still(tmp_path / "blank.png", patch(0))
    still(tmp_path / "small.png", patch(255)[:9])
    inverted = patch(255, ground=255)
    inverted[8:12, 8:12] = 0
    still(tmp_path / "inverted.png", inverted)
    save(dicom(bytes(48), Rows=4, Columns=4, ImageLaterality="L"), tmp_path / "left.dcm")
    return lambda table, name="index.csv": read("mammography", text(tmp_path / name, table).parent)


def test_breasts_are_paired_by_view_and_single_ones_are_kept(read_table):
    dataset = read_table(INDEX).sound()

    assert (dataset.name, dataset.notes) == ("stills", [])
    assert [(case.patient, case.part, case.centre) for case in dataset.cases] == [
        ("p1", "test", "north"),
        ("p1", "test", "north"),
        ("p2", "train", "south"),
    ]
    assert [
        [(a.side, a.lesion, a.birads, a.load_mask and a.load_mask().sum()) for a in c.annotations]
        for c in dataset.cases
    ] == [
        [("left", False, 0, 0), ("right", True, 5, 32)],
        [("left", False, 4, 32)],
        [("right", False, None, None)],
    ]


def test_four_columns_are_enough_and_a_second_picture_of_a_breast_is_counted(read_table):
    dataset = read_table("path,label,group,side\na.png,1,P1,L\nb.png,0,P1,L").sound()

    assert (dataset.name, [lesions(case) for case in dataset.cases]) == ("stills", [[True]])
    assert dataset.notes == ["Left out: further pictures of one breast in one view (1)."]


def test_another_category_is_another_digest(read_table):
    before, after = (read_table(table).cases for table in (INDEX, INDEX.replace("4a", "3")))

    assert [a.digest == b.digest for a, b in zip(before, after, strict=True)] == [True, False, True]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("d.png", "Jane.png", "5 .* does not exist"),
        ("d.png", "left.dcm", "5 .* side is the opposite of the Image Laterality"),
        ("malignant", "Jane", "2 .* label must be one of"),
        ("P2", "", "5 .* group is empty"),
        ("P2", "P1.", "5 .* group differs from row 2 only in"),
        ("train,R", "train,Jane", "5 .* side must be one of left, right"),
        ("4a", "7", "4 .* birads must be a BI-RADS category from 0 to 6"),
        ("train", "Jane", "5 .* split must be one of"),
        ("p1,,,", "p1,,train,", "3 .* split differs from that of row 2"),
        ("blank.png", "small.png", "3 .* mask: It differs in size"),
        ("blank.png", "inverted.png", "3 .* mask: Its ground is light"),
    ],
)
def test_a_bad_cell_gets_its_cause_and_row(read_table, old, new, cause):
    [problem] = read_table(INDEX.replace(old, new)).problems

    assert re.match(f"Row {cause}", problem)
    assert "jane" not in problem.casefold()


@pytest.mark.parametrize(("name", "layout"), [("cases.csv", "sheet"), ("index.csv", "index")])
def test_a_sheet_with_a_group_column_is_still_a_sheet(read_table, name, layout):
    table = "path,patient,group,side,label,mask\na.png,P1,arm,L,1,mass.png\nb.png,P2,arm,R,0,"

    dataset = read_table(table, name).sound()

    assert (dataset.name, [case.patient for case in dataset.cases]) == (layout, ["p1", "p2"])
