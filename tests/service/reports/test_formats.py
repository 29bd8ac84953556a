"""Each format is read back by a program that is not ours."""

import csv
import io
import json
import re
import shutil
import subprocess
from importlib import import_module
from pathlib import Path

import pytest
from fhirclient.models.bundle import Bundle
from highdicom import sr
from pydicom.sr.codedict import codes as standard
from pydicom.uid import VideoEndoscopicImageStorage

from scopewise_schemas.reports import ReportFormat
from scopewise_service.exams.records import Study
from scopewise_service.reports import render
from scopewise_service.reports.dicom import render_dicom
from scopewise_service.reports.documents import render_csv, render_html
from scopewise_service.reports.fhir import render_fhir
from scopewise_service.tasks import TASKS, base, colposcopy_assessment
from tests.service.reports import made
from tests.service.reports.reading import text_of

_SERIES = {"StudyInstanceUID": "1.2.3", "SeriesInstanceUID": "1.2.4"}
STUDY = Study(
    attributes={"StudyInstanceUID": "1.2.3"},
    instances=[
        _SERIES | {"SOPInstanceUID": "1.2.5", "SOPClassUID": VideoEndoscopicImageStorage},
        _SERIES | {"SOPInstanceUID": "1.2.6", "SOPClassUID": "1.2.999"},
    ],
)

every_result = pytest.mark.parametrize("make", made.RESULTS)


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def rows_of(result, delimiter=","):
    text = render_csv(made.report(result)).decode("utf-8-sig")
    return list(csv.reader(io.StringIO(text), delimiter=delimiter))


@every_result
@pytest.mark.parametrize("form", [form for form in ReportFormat if form != ReportFormat.MP4])
def test_every_report_is_marked_names_its_model_and_never_changes(make, form):
    content = render(made.report(make()), form)

    for words in ("preliminary", "machine-made", make().model.name):
        assert words in text_of(form, content).lower()
    assert render(made.report(make()), form) == content


@pytest.mark.parametrize("make", [made.colposcopy, made.colonoscopy, made.surgery])
def test_a_crowded_report_prints_on_one_page(make, tmp_path):
    (tmp_path / "report.html").write_bytes(render_html(made.report(make())))
    command = [program("chromium"), "--headless", "--no-sandbox", "--user-data-dir=profile"]
    command += ["--disable-background-networking", "--print-to-pdf=report.pdf", "report.html"]

    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=120)

    assert len(re.findall(rb"/Type /Page\b", (tmp_path / "report.pdf").read_bytes())) == 1


def test_text_stays_text_on_the_page():
    html = render_html(made.report(made.surgery())).decode()

    assert not re.search("<(script|b|data)>", html)
    assert "&lt;script&gt;alert(1)" in html
    assert "Präparation 胆嚢" in html


def test_the_page_rounds_nothing_to_certainty_and_lists_what_was_not_assessed():
    def words(make):
        return render_html(made.report(make())).decode()

    assert "&lt;0.01 in the left breast and &gt;0.99 in the right" in words(made.mammography)
    assert "Black: file 2." in words(made.colposcopy)
    assert "Blurred, 3 s: 0:27.0–0:28.0, 0:57.0–0:58.0 and 1:27.0–1:28.0." in words(
        made.colonoscopy
    )
    assert "The 6 highest are listed" in words(made.colonoscopy)


@pytest.mark.parametrize(
    ("make", "count", "position", "start"),
    [
        (made.colposcopy, 12, 12, {"hour": "12", "probability": "1.0", "biopsy_rank": "1"}),
        (made.colonoscopy, 90, 12, {"time_s": "12.0", "score": "0.9", "episode": "2"}),
        (made.colonoscopy, 90, 5, {"time_s": "4.0", "score": "0.1", "episode": "", "lesions": ""}),
        (made.surgery, 95, 11, {"time_s": "10.0", "phase": made.PHASES[2], "confident": "false"}),
        (made.mammography, 2, 2, {"side": "right", "probability": "0.999"}),
        (made.unassessed, 1, 1, {"assessed": "false", "reason": "Nothing shows tissue."}),
    ],
)
def test_the_sheet_has_a_row_for_each_finding(make, count, position, start):
    rows = rows_of(make())

    assert len(rows) == 1 + count
    assert start.items() <= dict(zip(rows[0], rows[position], strict=True)).items()


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_no_cell_is_a_formula(delimiter):
    cells = [cell for row in rows_of(made.surgery(), delimiter) for cell in row]

    assert not [cell for cell in cells if cell.lstrip('" ').startswith(("=", "+", "-", "@"))]
    assert any("'=1+1" in cell for cell in cells)


@every_result
def test_the_fhir_bundle_is_valid_r4_and_its_references_resolve(make):
    content = render_fhir(made.report(make(), patient="p-1"))

    entries = Bundle(json.loads(content), strict=True).entry

    report, *observations, device = (entry.resource for entry in entries)
    assert [link.reference for link in report.result] == [one.fullUrl for one in entries[1:-1]]
    assert {one.device.reference for one in observations} == {entries[-1].fullUrl}
    assert device.deviceName[0].name == make().model.name
    for resource in (report, *observations):
        assert (resource.status, resource.subject.reference) == ("preliminary", "Patient/p-1")
    assert not re.search(rb': (""|\[\]|\{\}|null)', content), "FHIR allows no empty value"


def test_fhir_observations_carry_the_numbers():
    entries = Bundle(json.loads(render_fhir(made.report(made.colonoscopy())))).entry

    episode = entries[3].resource

    assert (episode.code.coding[0].code, episode.valueQuantity.value) == ("episode-peak", 0.9)
    assert [part.valueQuantity.value for part in episode.component] == [12, 14]
    assert sum(one.resource.resource_type == "Observation" for one in entries) == 1 + 10 + 10


@every_result
def test_dcmtk_reads_the_structured_report(make, tmp_path):
    (tmp_path / "report.dcm").write_bytes(render_dicom(made.report(make(), study=STUDY)))

    run = subprocess.run([program("dsrdump"), "+Pt", tmp_path / "report.dcm"], capture_output=True)

    assert run.returncode == 0
    assert not [line for line in run.stderr.splitlines() if b"ISO_IR 192" not in line]
    for words in (b"TID 1500", b"PRELIMINARY", b"UNVERIFIED", b"Image Library"):
        assert words in run.stdout


def test_dicom_groups_carry_the_numbers_and_the_side():
    document = sr.srread(io.BytesIO(render_dicom(made.report(made.mammography()))))

    found = {
        group.finding_sites[0].laterality.meaning: group.get_measurements()[0].value
        for group in document.content.get_image_measurement_groups()
    }

    assert found == {"Left": 0.001, "Right": 0.999}
    assert "CurrentRequestedProcedureEvidenceSequence" not in document


def test_two_exams_share_no_uid():
    one, other = (
        sr.srread(io.BytesIO(render_dicom(made.report(made.unassessed(), exam_id))))
        for exam_id in ("0" * 32, "1" * 32)
    )
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
        assert one[keyword] != other[keyword]


def test_every_code_is_the_standards_or_documented():
    tasks = (import_module(f"scopewise_service.tasks.{task}") for task in TASKS)
    modules = [base, colposcopy_assessment, *tasks]
    values = [*base.BOX, *(value for module in modules for value in vars(module).values())]
    values += [item for value in values if isinstance(value, dict) for item in value.values()]
    concepts = {value for value in values if isinstance(value, base.Concept)}
    manual = (Path(__file__).parents[3] / "docs" / "reports.md").read_text(encoding="utf-8")

    assert len(concepts) >= 21
    for concept in concepts:
        if concept.scheme == "SCT":
            assert getattr(standard.SCT, concept.meaning).value == concept.code
        else:
            assert f"`{concept.code}`" in manual
            assert len(concept.code) <= 16
    assert base.LOCAL_SCHEME.urn in manual
