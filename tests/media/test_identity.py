import pytest
from pydicom import Dataset

from scopewise_media.recording import open_recording
from scopewise_schemas.errors import InputError
from tests.media.recordings import dicom, save, scene

STATED = {
    "PatientID": "ID-4711",
    "IssuerOfPatientID": "North",
    "PatientName": "Doe^Jane",
    "PatientBirthDate": "19700101",
    "StudyInstanceUID": "2.25.4711",
    "ViewPosition": "CC",
}


def coded(value):
    code = Dataset()
    code.CodeValue = value
    return {"ViewCodeSequence": [code], "ViewPosition": ""}


@pytest.fixture
def exam(tmp_path):
    def open_files(*headers):
        files = [dicom(scene().tobytes(), **header) for header in headers]
        return open_recording([save(data, tmp_path / str(n)) for n, data in enumerate(files)])

    return open_files


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"PatientID": "ID-0815", "StudyInstanceUID": "2.25.815"}, "patients: their patient IDs"),
        ({"IssuerOfPatientID": "South"}, "patients: their issuers"),
        ({"PatientID": "", "PatientName": "Doe^Joan"}, "patients: their patient names"),
        ({"PatientBirthDate": "19710101"}, "patients: their birth dates"),
        ({"StudyInstanceUID": "2.25.815"}, "different studies"),
        ({"ViewPosition": "MLO"}, "different views"),
        ({"ViewPosition": "RMLO"}, "different views"),
        (coded("399368009"), "different views"),
        (coded("R-10226"), "different views"),
    ],
)
def test_files_that_contradict_each_other_are_refused_without_their_values(exam, other, cause):
    with pytest.raises(InputError, match=f"Files 2 and 4 .*{cause}") as caught:
        exam({}, STATED, STATED, STATED | other)
    assert not any(value in str(caught.value) for value in ("4711", "815", "Doe", "197", "North"))


@pytest.mark.parametrize(
    "other",
    [
        dict.fromkeys(STATED, ""),
        {"PatientName": "DOE^JANE^^^"},
        {"SeriesInstanceUID": "2.25.815"},
        {"ViewPosition": "R CC"},
        coded("R-10242"),
    ],
)
def test_silence_and_spelling_are_no_contradiction(exam, other):
    assert exam(STATED, STATED | other).file_count == 2


def test_the_l_of_a_lateromedial_view_is_not_its_side(exam):
    assert exam({"ViewPosition": "LM"}, {"ViewPosition": "LLM"}).file_count == 2
    with pytest.raises(InputError, match="different views"):
        exam({"ViewPosition": "LM"}, {"ViewPosition": "LML"})
