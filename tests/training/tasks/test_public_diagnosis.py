import numpy as np
import pytest

from scopewise_training.tasks.colonoscopy.data import shows_a_polyp
from tests.media.recordings import dicom, save
from tests.training.data.files import lesions, patch, read, still, text, video


@pytest.mark.parametrize(
    ("finding", "polyp"),
    [
        ("4 polyps 1 leaving the frame", True),
        ("cecum polyp", True),
        ("normal mucosa, bbps 2", False),
        ("cecum", False),
        ("gastric fundic polyps", None),
        ("bleeding after polyp resection", None),
        ("dyed resection margin polypectomi", None),
        ("colorectal cancer", None),
    ],
)
def test_hyperkvasirs_findings(finding, polyp):
    assert shows_a_polyp(finding) is polyp


def test_hyperkvasir_alone_and_with_ldpolypvideo(tmp_path):
    text(tmp_path / "hk/video-annotations.csv", "videoID;finding\nA;Polyp\nb;Normal colon\nc;ERCP")
    for name in "abc":
        video(tmp_path / f"hk/videos/{name}.avi", 1)
    for kind in ("with", "without"):
        video(tmp_path / f"ld/videos {kind} polyps/1.avi", 1)
    for sequence in ("TrainValid/{}/1", "Test/{}/101"):
        for frame, boxes in [("0001", "0\r\n"), ("0002", "2\n0 0 8 4\n30 20 40 30\n")]:
            still(tmp_path / "ld" / sequence.format("Images") / f"{frame}.jpg")
            text(tmp_path / "ld" / sequence.format("Annotations") / f"{frame}.txt", boxes)

    alone = read("colonoscopy", tmp_path / "hk", 5).sound()
    assert [(case.lesion, case.part) for case in alone.cases] == [(True, None), (False, None)]
    assert len(read("colonoscopy", tmp_path / "ld", 5).sound().cases) == 4
    both = read("colonoscopy", tmp_path, 5).sound()
    assert {case.patient: (case.part, case.lesion, lesions(case)) for case in both.cases} == {
        "a": ("train", True, []),
        "b": ("train", False, []),
        "polyp-1": ("train", True, []),
        "normal-1": ("train", False, []),
        "trainvalid-1": ("train", None, [False, True]),
        "test-101": ("test", None, [False, True]),
    }
    assert both.cases[-1].annotations[1].load_mask().sum() == 32 + 8

    text(tmp_path / "ld/Test/Annotations/101/0002.txt", "2\n0 0 8 4")
    [problem] = read("colonoscopy", tmp_path, 5).problems
    assert "frame 2: Its annotation must be" in problem


def test_polypgen(tmp_path):
    positive = tmp_path / "sequenceData/positive/seq13"
    for number, colour in [(69, 0), (100, 255)]:
        still(positive / f"images_seq13/{number}_endocv.jpg")
        mask = still(positive / f"masks_seq13/{number}_endocv_mask.jpg", patch(colour))
        still(positive / f"bbox_image_seq13/{number}_endocv_mask_bbox.jpg")
    still(tmp_path / "sequenceData/negativeOnly/seq3_neg/1.jpg")
    still(tmp_path / "data_C1/images_C1/1.jpg")

    dataset = read("colonoscopy", tmp_path, 5).sound()

    assert {c.patient: lesions(c) for c in dataset.cases} == {
        "seq5": [False, True],
        "seq3_neg": [False],
    }
    assert [annotation.time_s for annotation in dataset.cases[0].annotations] == [0, 0.2]
    mask.unlink()
    assert read("colonoscopy", tmp_path, 5).problems[0].endswith("frame 2: its mask is missing.")


def test_annocerv_counts_only_magenta(tmp_path):
    for case, colour in [(1, (255, 0, 255, 255)), (23, (0, 0, 255, 255))]:
        strokes = patch(colour)
        strokes[10], strokes[12] = (255, 0, 0, 255), (0, 0, 0, 255)
        still(tmp_path / f"dataset/Case {case}/C{case}Aceto (1).png", strokes)
        for kind in ("Aceto", "Iod", "Green"):
            still(tmp_path / f"dataset/Case {case}/C{case}{kind} (1).jpg")
    text(tmp_path / "dataset/swede_scores.csv", "7\n3")

    first, second = read("colposcopy", tmp_path / "dataset").sound().cases

    assert first.patient == second.patient == "case001"
    assert [annotation.stage for annotation in first.annotations] == ["acetic", "iodine"]
    assert (lesions(first), lesions(second)) == ([True, None], [False, None])
    assert np.array_equal(first.annotations[0].load_mask(), patch(1))


def test_inbreast(tmp_path):
    rows = ["Patient ID;Patient age;Laterality;View;Acquisition date;File Name;ACR;Bi-Rads"]
    (tmp_path / "AllDICOMs").mkdir()
    pictures = [
        "R CC 201001 4a",
        "L CC 201001 3",
        "L ML 201001 1",
        "R CC 201101 2",
        "L CC 201101 6",
    ]
    for number, (side, view, date, birads) in enumerate(map(str.split, pictures), 100):
        rows.append(f"removed;removed;{side};{view};{date};{number};2;{birads}")
        picture = dicom(bytes([number] * 48), Rows=4, Columns=4)
        save(picture, tmp_path / f"AllDICOMs/{number}_6c613a14_MG_{side}_{view}_ANON.dcm")
    text(tmp_path / "INbreast.csv", "\r\n".join(rows))
    text(tmp_path / "INbreast.xls", b"\xd0\xcf\x11\xe0")

    dataset = read("mammography", tmp_path).sound()

    assert [(case.patient, lesions(case)) for case in dataset.cases] == [
        ("6c613a14", [False, True]),
        ("6c613a14", [False]),
        ("6c613a14", [True, False]),
    ]
    assert [annotation.load()[0, 0, 0] for annotation in dataset.cases[0].annotations] == [101, 100]


def read_mini_mias(folder, films):
    info = (
        f'The films, in "pairs\n\nREFNUM BG CLASS SEVERITY X Y RADIUS \n{films}\n\nNOTES\n1) Prose.'
    )
    text(folder / "Info.txt", info)
    for line in films.splitlines():
        still(folder / f"all-mias/{line[:6]}.pgm")
    return read("mammography", folder).sound().cases


def test_mini_mias_has_the_right_breast_at_odd_numbers_as_its_notes_say(tmp_path):
    films = "mdb001 G SPIC M 5 2 1\nmdb002 G NORM \nmdb003 D NORM\nmdb006 D CALC M"

    cases = read_mini_mias(tmp_path, films)

    assert [
        (case.patient, file.stem, breast.side, breast.lesion)
        for case in cases
        for file, breast in zip(case.files, case.annotations, strict=True)
    ] == [
        ("pair001", "mdb002", "left", False),
        ("pair001", "mdb001", "right", True),
        ("pair002", "mdb003", "right", False),
        ("pair003", "mdb006", "left", True),
    ]


DISC = [[20, 5], [21, 4], [21, 5], [21, 6], [22, 5]]


@pytest.mark.parametrize(
    ("findings", "malignant", "marked"),
    [
        (["NORM"], False, []),
        (["CIRC B 5 2 1"], False, DISC),
        (["ARCH B 5 2 1", "ASYM B 9 23 0", "CALC B 20 20 3"], False, [[0, 9], *DISC]),
        (["CIRC B 20 20 3", "SPIC M 5 2 1"], True, DISC),
        (["CIRC B"], False, None),
        (["CIRC B 5 2 1", "MISC B"], False, None),
        (["CALC B 5 2 1"], False, None),
        (["CALC M 5 2 1"], True, None),
        (["CALC M *NOTE 3*", "CIRC B 5 2 1"], True, None),
    ],
)
def test_mini_mias_masks_mark_masses(tmp_path, findings, malignant, marked):
    [case] = read_mini_mias(tmp_path, "\n".join(f"mdb001 G {one}" for one in findings))

    [breast] = case.annotations

    assert breast.lesion is malignant
    assert (breast.load_mask and np.argwhere(breast.load_mask()).tolist()) == marked
    assert marked is None or breast.load_mask().shape == (24, 32)
