import gzip
import zipfile
from contextlib import suppress
from datetime import time, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scopewise_schemas.errors import InputError, LimitError
from scopewise_training.data import cells, tables, workbooks
from scopewise_training.data.cases import MAX_ALIKE, ProblemLog
from scopewise_training.data.readers.phase_files import PROTOCOLS, read_phase_file
from scopewise_training.data.tables import TableSchema, read_rows
from tests.training.data.files import text, workbook

SCHEMA = TableSchema.of("the table", "name start", "notes", name="file")


def starts(path):
    log = ProblemLog()
    return [r.need("start", cells.seconds) for r in read_rows(path, SCHEMA, log)], log.problems


def test_times_in_a_workbook_read_as_they_are_shown(tmp_path):
    typed = [
        (time(12, 30), "h:mm"),
        (time(0, 12, 30), "h:mm:ss"),
        (time(0, 5), "mm:ss"),
        (time(0, 1, 2, 500_000), "mm:ss.0"),
        (timedelta(hours=25, minutes=30), "[h]:mm:ss"),
        (timedelta(hours=25, minutes=30), "h:mm"),
        1.234,
        90,
    ]
    rows = [["Title"], [], [None, "File", "Start (mm:ss)"], *([None, "a", cell] for cell in typed)]
    path = workbook(tmp_path / "a.xlsx", [["Read me"]], rows)
    assert starts(path) == ([750, 750, 300, 62.5, 1530, 1530, 1.234, 90], [])


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("name;start\na;1.234", "Row 2 of the table: start has a point that may mark thousands"),
        ("name,start,notes\na,1,\nb,1,5,", "Row 3 of the table has more cells"),
        ('name,start,notes\na,1,"two\nlines"\nb,#REF!,', "Row 3 of the table: start holds"),
    ],
)
def test_ambiguous_rows_are_problems(tmp_path, content, problem):
    [found] = starts(text(tmp_path / "a.csv", content))[1]
    assert found.startswith(problem)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (bytes.fromhex("d0cf11e0a1b11ae1") + bytes(500), "neither text nor an XLSX"),
        ("", "no header"),
        ("name,start\n,\n", "no rows"),
        ("name,notes\na,b", "no start column"),
        ("name,start,Start\na,1,2", r"several start columns \(B, C\)"),
        ("name,start (min)\na,1", "unit other than seconds"),
        ('name,start,notes\na,1,"open\nb,2,', "Row 2 .* quotation mark"),
        (b"PK\3\4 broken", "damaged"),
    ],
)
def test_a_table_that_cannot_be_read(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        starts(text(tmp_path / "a.csv", content))


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["Präparation", "Großes Netz"]),
        ("cp1252", ["Préparation", "Hémostase"]),
        ("cp1250", ["Příprava", "Preparace žlučníku"]),
        ("cp1251", ["Подготовка", "Диссекция"]),
        ("cp932", ["手術の準備", "胆嚢の剥離"]),
        ("gbk", ["术前准备", "胆囊分离"]),
        ("utf-16", ["Préparation", "剥離"]),
        ("utf-16-le", ["Préparation", "Closure"]),
        ("utf-8", ["準備", "剥離"]),
        ("utf-8", ["Port\xa0in", "²³¼"]),
    ],
)
def test_text_in_the_encodings_that_excel_saves(tmp_path, encoding, names):
    lines = ["name;start", *(f"{name};{start}" for start, name in enumerate(names * 8))]
    log = ProblemLog()
    rows = read_rows(text(tmp_path / "a.csv", "\r\n".join(lines).encode(encoding)), SCHEMA, log)
    assert [row.cells["name"] for row in rows] == names * 8
    assert bool(log.notes) != encoding.startswith("utf")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_only_accent_may_come_late_in_a_long_file(tmp_path, encoding):
    content = "".join(f"{n}\tPreparation\n" for n in range(20_000)) + "20000\tPräparation"
    path = text(tmp_path / "a.txt", content.encode(encoding))
    assert read_phase_file(path)[-1] == (20_000, "Präparation")


def test_two_worksheets_with_a_table(tmp_path):
    rows = [["name", "start"], ["a", 1]]
    with pytest.raises(InputError, match="Several worksheets"):
        starts(workbook(tmp_path / "a.xlsx", rows, rows))


@pytest.mark.parametrize(
    ("rows", "merged"),
    [
        ([["name", "start"], ["a", 1], [None, 2], ["b", 3]], "A2:A3"),
        ([["name", "start"], ["a", 1], ["hidden", 2], ["b", 3]], "A2:A3"),
        ([["start", "name"], [1, "a"], [], [2], [3, "b"]], "B2:B4 A2:A3 B5:B1048576"),
        ([["File"], ["name", None, "start"], ["a", None, 1], [None, None, 2], ["b", None, 3]],
         "A1:C1 A2:B2 A3:B4"),
        ([["name", "Times"], [None, "start", "end"], ["a", 1], ["a", 2], ["b", 3]], "A1:A2 B1:C1"),
        ([["name", "notes", "Times"], [None, None, "start"], ["a", None, 1], [None, None, 2],
          ["b", None, 3]], "A1:A2 B1:B2 A3:A4"),
    ],
    ids=["down", "over a value", "tall rows", "sideways", "header", "header that starts above"],
)  # fmt: skip
def test_a_merged_cell_counts_in_each_of_its_rows(tmp_path, rows, merged):
    log = ProblemLog()
    read = read_rows(workbook(tmp_path / "a.xlsx", rows, merged=merged), SCHEMA, log)
    assert [row.cells["name"] + row.cells["start"] for row in read] == ["a1", "a2", "b3"]
    assert log.problems == []


def test_an_empty_cell_that_is_not_merged_stays_empty(tmp_path):
    rows = [["name", "start"], ["a", 1], ["b"], ["c"]]
    path = workbook(tmp_path / "a.xlsx", rows, merged="B2:B3")
    assert starts(path) == ([1, 1, None], ["Row 4 of the table: start is empty."])


def test_limits_hold_after_unpacking(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(workbooks.MAX_WORKBOOK_BYTES + 1))
    text(tmp_path / "a.gz", gzip.compress(bytes(10**6)) * 65)
    text(tmp_path / "a.csv", "name,start" + "\n" * (tables.MAX_ROWS + 1))
    for name, limit in [("a.xlsx", "32 MB"), ("a.gz", "64 MB"), ("a.csv", "2,000,000 rows")]:
        with pytest.raises(LimitError, match=limit):
            starts(tmp_path / name)


def test_a_flood_of_one_fault_hides_no_other(tmp_path):
    _, problems = starts(text(tmp_path / "a.csv", "name,start\n" + "a,soon\n" * 500 + "b,"))
    assert len(problems) == MAX_ALIKE + 2
    assert "Row 502 of the table: start is empty." in problems
    assert problems[-1].endswith("479 more are not listed.")


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@given(
    st.lists(st.sampled_from(["3", "Specimen Removal", "Idle"]), min_size=1),
    st.sampled_from("\t,; "),
    st.sampled_from(["", "Frame{}Phase\n", "Results\n\nn{}guess\n"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
)
def test_a_phase_file_in_any_form(scratch, labels, separator, header, line_end, is_packed):
    rows = list(zip(range(0, 10**6, 25), labels, strict=False))
    lines = header.format(separator) + "".join(f"{n}{separator}{label}\n" for n, label in rows)
    content = lines.replace("\n", line_end).encode("utf-8-sig")
    path = scratch / ("a.txt.gz" if is_packed else "a.txt")
    assert read_phase_file(text(path, gzip.compress(content) if is_packed else content)) == rows


@given(st.binary() | st.text('01a,;\t"\n \0²').map(str.encode))
def test_no_bytes_crash_the_reader(scratch, content):
    with suppress(InputError):
        read_phase_file(text(scratch / "b.txt", content))
    with suppress(InputError):
        starts(text(scratch / "b.csv", b"name,start\n" + content))


def test_a_phase_file_with_more_columns(tmp_path):
    path = text(tmp_path / "a.csv", ",Phase,Frame,target\n0,Idle,1,iris\n1,Incision,2,cornea")
    assert read_phase_file(path) == [(1, "Idle"), (2, "Incision")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [("0,a\n1,\n", "Row 2 .* not a frame"), ("0,a\n0,b", "Row 2 .* rise"), ("a\nb", "no rows")],
)
def test_a_faulty_phase_file(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_phase_file(text(tmp_path / "a.txt", content))


def test_protocols_know_names_and_their_own_numbers():
    assert [len(protocol.phases) for protocol in PROTOCOLS.values()] == [7, 8, 7, 19, 10]
    assert [protocol.phase_of("1") for protocol in PROTOCOLS.values()] == [
        "CalotTriangleDissection", "Preparation", "Preparation", "Toric Marking", "Incision",
    ]  # fmt: skip
    assert PROTOCOLS["cholec80"].phase_of("clipping cutting") == "ClippingCutting"
    for label in ("7", "-1", "Lunch"):
        with pytest.raises(InputError, match="from 0 to 6"):
            PROTOCOLS["cholec80"].phase_of(label)
