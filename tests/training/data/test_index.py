import re

import pytest

from scopewise_media.phantoms import PHASES
from scopewise_schemas.errors import InputError
from scopewise_training.data.splits import split_cases
from scopewise_training.settings import SplitSettings
from tests.training.data.files import lesions, patch, phases, read, still, text, video
from tests.training.data.indexes import WRITERS

INDEX = """path,sequence,order,polyp,mask,group
s0/0.jpg,s0,0,0,,g0
s0/1.jpg,s0,1,1,s0/1.png,g0
s1/0.jpg,s1,0,0,,
"""


@pytest.fixture
def read_edited(tmp_path):
    for name in ("s0/0.jpg", "s0/1.jpg", "s1/0.jpg"):
        still(tmp_path / name)
    still(tmp_path / "s0/1.png", patch(255))
    still(tmp_path / "small.png", patch(255)[:9])
    return lambda edit: read("colonoscopy", text(tmp_path / "index.csv", edit(INDEX)).parent, 5)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , "),
        lambda text: text.replace("\n", "\r\n,,,,,\r\n\r\n"),
        lambda text: "Polyp study, second export\n\n" + text,
        lambda text: text.replace("path,sequence", "Path,SEQUENCE"),
        lambda text: text.replace(",g0", ",G0", 1),
        lambda text: text.replace(",g0", ",g0\u200b", 1).replace("s0,1", "s0\0,1"),
        lambda text: text.replace("/", "\\"),
        lambda text: text.replace(",1,s", ",TRUE,s"),
        lambda text: "\n".join(text.splitlines()[at] for at in (0, 3, 2, 0, 1)),
    ],
)
def test_an_index_as_people_save_it(edit, read_edited):
    dataset = read_edited(edit).sound()
    assert dataset.name == "index"
    assert {c.patient: lesions(c) for c in dataset.cases} == {"g0": [False, True], "s1": [False]}
    annotation = dataset.cases[0].annotations[1]
    assert (annotation.time_s, annotation.load_mask().sum(), annotation.load().shape) == (
        0.2,
        32,
        (24, 32, 3),
    )
    assert [path.name for path in dataset.cases[0].files] == ["0.jpg", "1.jpg", "1.png"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("s0/1.jpg", "Jane Doe.jpg", "Row 3 .* does not exist"),
        ("s0/1.jpg", "Jane" * 99, "Row 3 .* path"),
        ("s0,1,", "s0,Jane,", "Row 3 .* order must be a number"),
        ("s0,1,", "s0,0,", "Row 3 .* repeats that of row 2"),
        ("s0,0,0", "s0,0,Jane", "Row 2 .* polyp must be one of yes, no"),
        (",,g0", ",,Jane", "Row 3 .* group differs"),
        ("s1,0,0,,", "s1,0,0,,g0.", "Row 4 .* group differs from row 2 only in a closing full"),
        ("s0/1.png", "small.png", "Row 3 .* mask: It differs in size"),
    ],
)
def test_a_faulty_index_gets_its_cause_and_row(old, new, cause, read_edited):
    [problem] = read_edited(lambda text: text.replace(old, new)).problems
    assert re.match(cause, problem)
    assert "jane" not in problem.casefold()


def test_a_centre_is_held_out_in_any_spelling(tmp_path):
    centres = ["St. Olav Hosp.", "st. olav hosp", "Malmö", "Malmö"]
    rows = [f"{still(tmp_path / f'{n}.png').name},,0,{centre}" for n, centre in enumerate(centres)]
    text(tmp_path / "index.csv", "\n".join(["path,mask,label,centre", *rows]))
    settings = SplitSettings(validation_centres=centres[:1], validation_share=0, test_share=0)
    split = split_cases(read("colonoscopy", tmp_path).sound().cases, settings)
    assert [case.patient for case in split.validation] == ["0.png", "1.png"]
    assert list(split.problems(settings)) == []


def test_an_index_that_lacks_a_column(read_edited):
    with pytest.raises(InputError, match="the index has no polyp column"):
        read_edited(lambda text: text.replace("polyp", "finding"))


def test_label_files_beside_the_frames_become_timelines(tmp_path):
    WRITERS["surgery"](tmp_path, patients=1)
    dataset = read("surgery", tmp_path).sound()
    assert dataset.phases == list(PHASES)
    assert dataset.timelines == {"v9": [phase for phase in PHASES for _ in range(4)]}


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        (["Preparation.", "Port in", "preparation", "port-in;"], ["Preparation", "Port in"]),
        (["Closure.", "Port  in", "Closure", "Port in."], ["Closure", "Port in"]),
        (["Clipping cutting", "剥離。", "ClippingCutting", "剥離"], ["ClippingCutting", "剥離"]),
        (["-1", "1", "-1", "1.0"], ["-1", "1"]),
    ],
)
def test_the_spellings_of_a_phase_are_one_phase_in_an_index_and_a_sheet(tmp_path, typed, names):
    still(tmp_path / "a.jpg")
    video(tmp_path / "v.mp4", 4)
    rows = [f"v,{second},{phase}" for second, phase in enumerate(typed)]
    index = text(tmp_path / "index.csv", "\na.jpg,".join(["path,video,second,phase", *rows]))
    sheet = text(tmp_path / "sheet.csv", "\n".join(["video,start,phase", *rows]))
    for table in (index, sheet):
        dataset = read("surgery", table).sound()
        assert (dataset.phases, phases(dataset.cases[0])) == (names, names * 2)


def test_indexes_of_stills(tmp_path):
    for task in ("colposcopy", "mammography"):
        WRITERS[task](tmp_path / task, patients=1)
        dataset = read(task, tmp_path / task).sound()
        [case] = dataset.cases
        assert (dataset.name, case.is_stills, case.has_lesion) == ("index", True, True)
        assert all(sample.mask().any() for sample in case.samples() if sample.annotation.lesion)
