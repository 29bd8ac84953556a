"""A colonoscopy's lesions and options reach its result, reports, previews, reruns and dataset."""

import csv
import io
from fractions import Fraction
from zipfile import ZipFile

import numpy as np
import pytest
from pydicom import dcmread

from scopewise_media.phantoms import ColonoscopyPhantom
from scopewise_schemas.exams import Exam
from scopewise_service.tasks import summarise
from tests.media.recordings import write_video

COLON = ColonoscopyPhantom(11)
START_S = COLON.episodes[0].start_s - 2
"""The clip starts here. Its polyp shows from 2 s on, and it is black from 1 s to 1.5 s."""
OPTIONS = {"fps": 2, "caecum_s": 0.5, "threshold": 0.4}


@pytest.fixture(scope="module")
def exam(api, tmp_path_factory):
    def draw(tick):
        return COLON.picture(START_S + tick / 10) * (not 10 <= tick < 15)

    path = tmp_path_factory.mktemp("clip") / "a.mp4"
    write_video(path, ticks=range(40), rate=10, draw=draw)
    return Exam.model_validate_json(api.upload("colonoscopy", path, options=OPTIONS, wait=60).text)


def report(api, exam, form):
    return api.get(f"/v1/exams/{exam.id}/report", params={"format": form})


def test_the_sheet_is_flat_and_places_each_frames_highest_lesion(api, exam):
    rows = list(csv.DictReader(io.StringIO(report(api, exam, "csv").text)))

    box = ["box_left", "box_top", "box_right", "box_bottom"]
    marks = ["status", "model", "model_version", "warnings"]
    assert list(rows[0])[:13] == ["time_s", "score", "episode", *marks, "lesions", "track", *box]
    assert [rows[0][column] for column in ("lesions", "track", *box)] == ["0", *[""] * 5]
    (lesion,) = exam.result.frames[-2].lesions
    assert [float(rows[-2][column]) for column in ("lesions", *box)] == [1, *lesion.box]


def test_the_page_shows_the_outlined_picture_at_the_peak(api, exam):
    (episode,), summary = exam.result.episodes, summarise(exam.result)

    shown = [(figure.image.kind, figure.image.time_s) for figure in summary.figures]

    assert shown == [("outlined", episode.peak_s), ("benign_counterfactual", episode.peak_s)]
    assert [row[-1] for row in summary.table] == ["Peak at", f"0:{episode.peak_s:04.1f}"]
    assert "threshold 0.4" in report(api, exam, "html").text


def test_every_report_gives_the_withdrawal_and_the_peaks_time(api, exam):
    sentence = "Withdrawal took 3.5 s, from the caecum at 0:00.5, and 85% of it was assessed."
    document = dcmread(io.BytesIO(report(api, exam, "dicom").content))
    values = {
        resource["code"]["coding"][0]["code"]: [
            part["valueQuantity"]["value"] for part in (resource, *resource["component"])
        ]
        for resource in (entry["resource"] for entry in report(api, exam, "fhir").json()["entry"])
        if "valueQuantity" in resource
    }

    for text in (report(api, exam, "html").text, report(api, exam, "fhir").text):
        assert sentence in text
    assert values["withdrawal-time"] == pytest.approx([3.5, 6 / 7, 0.5, 4], abs=1e-5)
    assert values["episode-peak"][-1] == exam.result.episodes[0].peak_s
    stated = [element.value for element in document.iterall() if element.VR in ("SH", "UT")]
    assert {"withdrawal-time", "assessed-share", "peak-time"} <= set(stated)
    assert any(sentence in text for text in stated)


def test_previews_reruns_and_the_dataset_follow_the_rate(api, exam):
    def rerun(**body):
        return api.post(f"/v1/exams/{exam.id}/reruns?wait=60", json=body).json()["result"]

    api.post(f"/v1/exams/{exam.id}/reviews", json={"verdict": "accepted"})
    archive = ZipFile(io.BytesIO(api.get("/v1/datasets/colonoscopy/archive?phantoms=true").content))
    labels = csv.DictReader(io.StringIO(archive.read("labels.csv").decode()))
    same, plain = rerun(), rerun(options={})

    assert api.get(f"/v1/exams/{exam.id}/previews").json()["times_s"] == [n / 2 for n in range(8)]
    assert same["frames"] == exam.result.model_dump(mode="json")["frames"]
    assert (plain["input"]["frames_read"], plain["withdrawal"]) == (20, None)
    (row,) = (row for row in labels if exam.id in row["recording"])
    assert (row["polyp"], float(row["start"]), row["end"]) == (
        "yes",
        pytest.approx(2, abs=0.5),
        "4",
    )


def test_the_slowest_rate_does_not_take_its_own_uneven_steps_for_gaps(api, tmp_path):
    picture = COLON.picture(START_S + 3)
    path = write_video(
        tmp_path / "a.mp4", ticks=range(6), rate=Fraction(1000, 1001), draw=lambda _: picture
    )

    result = api.upload("colonoscopy", path, options={"fps": 0.5}, wait=60).json()["result"]

    assert np.diff([frame["time_s"] for frame in result["frames"]]).min() > 2
    assert len(result["episodes"]) == 1
