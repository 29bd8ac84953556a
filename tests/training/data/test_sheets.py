import re
import shutil
from datetime import date, time
from fractions import Fraction

import pytest

from scopewise_schemas.errors import InputError
from tests.media.recordings import dicom, save
from tests.training.data.files import lesions, patch, phases, read, still, text, video, workbook


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic")
    video(folder / "a.mp4", 6)
    video(folder / "2026/Jane Doe.MP4", 4.2)
    video(folder / "long.mp4", 200, rate=1)
    for name in ("p.png", "q.png", "r.png", "x/s.png", "y/s.png"):
        still(folder / name)
    still(folder / "outline.png", patch(255))
    return folder


@pytest.fixture
def clinic(recordings, tmp_path):
    return shutil.copytree(recordings, tmp_path / "clinic")


@pytest.fixture
def sheet(clinic):
    return lambda task, content, fps=1: read(task, text(clinic / "cases.csv", content).parent, fps)


def test_phases_with_start_and_end(sheet):
    dataset = sheet(
        "surgery",
        "\ufeffOperations 2026;;;;;\n\nFile Name;PATIENT ID;Phase;Start (mm:ss);End;Set;Surgeon\n"
        "a.mp4;P1;Port in;0:00;0:01;Training;X\n;;;;;;\n"
        "A;;port IN;0:02;2,5;;X\na.mp4;p1;Closure;0:00:04;0:07;;X\n"
        "D:\\videos\\2026\\jane doe.mp4;P2;Port in;0;1;TEST;Y\nJane Doe;P2;Closure;1;4;test;Y\n",
    ).sound()
    assert (dataset.name, dataset.phases) == ("sheet", ["Port in", "Closure"])
    assert [(case.patient, case.part, phases(case)) for case in dataset.cases] == [
        ("p2", "test", ["Port in"] + ["Closure"] * 3),
        ("p1", "train", ["Port in"] * 3 + [""] + ["Closure"] * 2),
    ]
    assert dataset.notes == [
        "Columns of the sheet that are not read: G.",
        "Frames that have no phase: 1.",
        "Left out: recordings that the sheet doesn't name (7).",
    ]
    seconds = [round(sample.uncropped.mean() / 20) for sample in dataset.cases[1].samples()]
    assert seconds == [0, 1, 2, 3, 4, 5]


def test_a_folder_named_by_way_of_another_gives_the_same_notes(clinic):
    text(clinic / "cases.csv", "file,patient,phase,start\na.mp4,P1,Port in,0\na.mp4,P1,Closure,3\n")
    assert read("surgery", clinic / "x/..").notes == read("surgery", clinic).notes


def test_phases_with_starts_alone_in_a_workbook(clinic):
    rows = [
        ["Video", "Step", "From"],
        ["long", "clipping cutting", (time(2, 30), "h:mm")],
        ["long", "preparation", 0],
    ]
    dataset = read("surgery", workbook(clinic / "cases.xlsx", rows)).sound()
    assert phases(dataset.cases[0]) == ["Preparation"] * 150 + ["ClippingCutting"] * 50
    assert dataset.cases[0].patient == "long"


@pytest.mark.parametrize("count", [125, 150, 151, 175])
def test_labels_at_25_a_second_pair_with_frames_at_1(sheet, clinic, count):
    labels = [f"{frame},{'in' if frame <= 50 else 'out'}" for frame in range(count)]
    text(clinic / "a.txt", "\n".join(labels))
    for content in ("file,labels\na,a.txt", "\na,".join(["file,frame,phase", *labels])):
        [case] = sheet("surgery", content).sound().cases
        assert phases(case) == ["in"] * 3 + ["out"] * (2 if count == 125 else 3)


@pytest.mark.parametrize(
    ("video_fps", "label_fps", "seconds", "stride"),
    [
        (30, 30, 20, 1),
        (30, 30, 20, 30),
        (30, 30, 4, 1),  # At 25 a second these would end within a second of the video, too.
        (Fraction(30000, 1001), 30, 10, 1),
        (60, 60, 6, 1),
        (30, 25, 20, 1),
    ],
)
def test_frames_count_at_the_rate_that_fits(sheet, clinic, video_fps, label_fps, seconds, stride):
    video(clinic / "own.mp4", seconds, video_fps)
    frames = range(0, seconds * label_fps, stride)
    labels = [f"{frame},{'in' if frame < 3 * label_fps else 'out'}" for frame in frames]
    text(clinic / "own.txt", "\n".join(labels))
    for content in ("file,labels\nown,own.txt", "\nown,".join(["file,frame,phase", *labels])):
        dataset = sheet("surgery", content).sound()
        assert phases(dataset.cases[0])[:seconds] == ["in"] * 3 + ["out"] * (seconds - 3)
        assert ("video's own rate" in str(dataset.notes)) == (label_fps != 25)


def test_a_rate_that_is_not_the_videos_must_be_stated(sheet, clinic):
    text(clinic / "a.txt", "\n".join(f"{n},{'in' if n < 150 else 'out'}" for n in range(300)))
    [problem] = sheet("surgery", "file,labels\na,a.txt").problems
    assert problem.endswith("give it as label_fps.")
    [case] = sheet("surgery", "file,labels,label_fps\na,a.txt,50").sound().cases
    assert phases(case) == ["in"] * 3 + ["out"] * 3


def test_polyps_by_video_and_by_time(sheet):
    whole = sheet("colonoscopy", "file,polyp\na,Yes\nlong,no").sound()
    assert [(case.lesion, case.annotations) for case in whole.cases] == [(True, []), (False, [])]

    timed = sheet(
        "colonoscopy", "file,polyp,from,to\na,,1,2\na,yes,0:05,0:05\njane doe,no,,\nlong,y,,", fps=2
    ).sound()
    assert [case.lesion for case in timed.cases] == [False, True, True]
    assert [lesions(case) for case in timed.cases] == [
        [False] * 9,
        [step in (2, 3, 10) for step in range(12)],
        [],
    ]


def test_colposcopy_videos_and_stills(sheet):
    dataset = sheet(
        "colposcopy",
        "file,patient,biopsy sites,Acetic acid,Lugol,stage,outline\n"
        'long,1,"3, 11-1",1:00,2:30,,\na,2,none,,,,\n'
        "p,3,3 o'clock,,,Acetic acid,\nq,3,,,,iodine,\nr,4,,,,acetic,outline.png",
    ).sound()
    none, timed, stills, outlined = dataset.cases
    assert [case.hours for case in dataset.cases] == [set(), {3, 11, 12, 1}, {3}, None]
    assert (timed.stage_times_s, timed.annotations) == ({"acetic": 60, "iodine": 150}, [])
    assert (none.has_lesion, none.video.path.name) == (False, "a.mp4")
    assert [annotation.stage for annotation in stills.annotations] == ["acetic", "iodine"]
    assert outlined.annotations[0].load_mask().sum() == 32
    assert list(dataset.caveats) == ["not_biopsy_sites"]


def test_mammograms_are_paired_by_view(sheet):
    dataset = sheet(
        "mammography",
        "image,patient,laterality,view,pathology,BI-RADS\n"
        "p,A,R,CC,,4a\nq,a,left,cc,benign,4b\nx/s.png,a,L,MLO,malignant,",
    ).sound()
    case, single = dataset.cases
    assert [(s.time_s, s.side, s.lesion) for s in case.annotations] == [
        (0, "left", False),
        (1, "right", True),
    ]
    assert [(s.time_s, s.side, s.lesion) for s in single.annotations] == [(0, "left", True)]


@pytest.mark.parametrize(("sides", "rows"), [("LR", []), ("RL", [2, 3])])
def test_a_mammograms_side_must_be_the_one_that_its_file_states(sheet, clinic, sides, rows):
    save(dicom(bytes(48), Rows=4, Columns=4, ImageLaterality="L"), clinic / "l.dcm")
    save(dicom(bytes(48), Rows=4, Columns=4, Laterality="R"), clinic / "m.dcm")
    content = "file,patient,side,malignant\nl.dcm,1,{},yes\nm.dcm,1,{},no".format(*sides)
    assert sheet("mammography", content).problems == [
        f"Row {row} of the sheet: side is the opposite of the Image Laterality that its DICOM "
        "file states."
        for row in rows
    ]


def test_what_a_spreadsheet_made_of_hours(clinic):
    rows = [["Biopsies"], ["File", "Hours"], ["a", date(2026, 11, 1)], ["long", 3.9]]
    as_date, as_number = read("colposcopy", workbook(clinic / "a.xlsx", rows).parent).problems
    assert as_date.startswith("Row 3 of the sheet: hours is a date")
    assert as_number.startswith("Row 4 of the sheet: hours is a decimal number")


@pytest.mark.parametrize(
    ("task", "content", "causes"),
    [
        (
            "surgery",
            "file,patient,phase,start,end,split\n"
            "Jane Roe,1,in,soon,5,\na,2,in,0,4,train\na,3,out,2,6,\nlong,2,,9,5,test\np,4,in,0,1,",
            [
                "2 .* recording names a file",
                "2 .* start must be a time",
                "4 .* patient differs from that of row 3",
                "4 .* start lies within the phase of row 3",
                "5 .* split puts the patient of row 3 on another side",
                "5 .* end lies before",
                "5 .* phase is empty",
                "6 .* single picture",
            ],
        ),
        ("surgery", "file,phase,start,end\na,in,0,2\na,out,2,4", ["3 .* goes on to 6.0 s"]),
        ("surgery", "file,phase,start,end\na,in,0,2\na,out,2,8", ["3 .* lasts 6.0 s"]),
        ("surgery", "file,phase,start\nlong,in,0\nlong,out,2:30:00", ["3 .* turned mm:ss into"]),
        ("surgery", "file,phase,start\nlong,in,0:00\nlong,out,0:02", ["3 .* may be h:mm"]),
        ("surgery", "file,phase,frame\na,in,0\na,out,25", ["2 .* labels, at 25 .* last 2.0 s"]),
        ("surgery", "file,phase,frame\na,in,0\na,in,9\na,out,149", ["2 .* rise evenly"]),
        ("colonoscopy", "file,patient,polyp\na,007,y\nlong,7,n", ["3 .* leading zeros"]),
        ("colonoscopy", "file,start,end\nlong,0:01:00,0:02:00", ["2 .* like every other time"]),
        (
            "colonoscopy",
            "file,polyp,start,end\na,no,,\na,yes,1,2\nlong,,,\njane doe,maybe,1,",
            ["3 .* row 2 says", "4 .* polyp is empty", "5 .* one of yes, no", "5 .* end is empty"],
        ),
        (
            "colposcopy",
            "file;patient;hours;iodine\na;1;;0:30\nlong;11-Jan;3,1;\ns.png;3;3;\np;4;3;",
            [
                "2 .* hours is empty",
                "2 .* iodine lies past",
                "3 .* patient is a date",
                "3 .* lost a 0",
                "4 .* fits several",
                "5 .* stage is empty",
            ],
        ),
        (
            "mammography",
            "file,patient,side,malignant\np,1,L,1\nq,1,L,0\nr,,up,\na,2,R,0\nz/s.png,2,L,0",
            [
                "3 .* side repeats row 2",
                "4 .* patient is empty",
                "4 .* one of left, right",
                "4 .* malignant is empty",
                "5 .* is a video",
                "6 .* not in the sheet's folder",
            ],
        ),
    ],
)
def test_every_fault_is_reported_at_once(sheet, task, content, causes):
    problems = sheet(task, content).problems
    assert len(problems) == len(causes), problems
    for cause in causes:
        assert any(re.match(f"Row {cause}", problem) for problem in problems), (cause, problems)
    assert "jane" not in str(problems).casefold()


def test_finding_the_sheet(clinic):
    with pytest.raises(InputError, match=r"no CSV or XLSX sheet.*polypgen"):
        read("colonoscopy", clinic)
    text(clinic / "rota.csv", "day,nurse\nMonday,X")
    with pytest.raises(InputError, match="no header in the sheet"):
        read("colonoscopy", clinic)
    text(clinic / "videos.csv", "file,polyp\na,yes")
    text(clinic / "~$videos.xlsx", "locked")
    assert len(read("colonoscopy", clinic).sound().cases) == 1
    shutil.copy(clinic / "videos.csv", clinic / "copy.csv")
    with pytest.raises(InputError, match="2 tables"):
        read("colonoscopy", clinic)
    assert read("colonoscopy", clinic / "copy.csv").name == "sheet"
    with pytest.raises(InputError, match="needs the columns phase and start"):
        read("surgery", text(clinic / "videos.csv", "file,patient\na,1"))
