"""An exported file names nobody, and training reads the same frames from it."""

import io

import av
import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import encapsulate

from scopewise_media.decoding.files import Still, open_file
from scopewise_service.reviews.deidentify import deidentify
from scopewise_service.reviews.deidentify.edits import edited
from scopewise_service.reviews.pseudonyms import Clues, Pseudonyms, group_by_patient
from tests.media.recordings import add_video, dicom, image_bytes, mux_video, read, save, scene

NAME, UID = "PLANTED", "1.2.826.0.1.4711"
PSEUDONYMS = Pseudonyms(b"key", "clinic")


def exported(path):
    source, edits = deidentify(path, path.with_name("draft"), "patient-1", PSEUDONYMS)
    with source.open("rb") as file:
        (copy := path.with_name("copy")).write_bytes(b"".join(edited(file, edits)))
    assert NAME.encode() not in copy.read_bytes()
    assert UID.encode() not in copy.read_bytes()
    assert content_of(copy) == content_of(path)
    return copy


def content_of(path):
    if isinstance(still := open_file(path), Still):
        return still.side, still.load(False).shape, still.load(False).tobytes()
    return [(frame.time_s, frame.picture.tobytes()) for frame in read(path, fps=30)[0]]


def tagged_video(path, codec="libx264"):
    with av.open(path, "w") as container:
        container.metadata.update(title=NAME, comment=NAME, artist=NAME)
        stream = add_video(container, codec)
        stream.metadata["title"] = NAME
        mux_video(stream, range(4))
    assert NAME.encode() in path.read_bytes()
    return path


def tagged_still(kind, orientation=1, **options):
    exif = Image.Exif()
    exif[0x0112], exif[0x013B] = orientation, NAME
    content = image_bytes(Image.fromarray(scene()), kind, exif=exif.tobytes(), **options)
    assert NAME.encode() in content
    return content


def planted(data, path):
    nested, view = Dataset(), Dataset()
    nested.PatientName, nested.ReferencedSOPInstanceUID = NAME, UID
    nested.private_block(0x0011, NAME, create=True).add_new(1, "LO", NAME)
    view.CodeValue, view.CodeMeaning, view.ViewModifierCodeSequence = "399162004", NAME, [nested]
    for keyword in (
        "PatientName",
        "PatientID",
        "AccessionNumber",
        "OperatorsName",
        "ImageComments",
    ):
        setattr(data, keyword, NAME)
    data.SoftwareVersions = data.file_meta.SourceApplicationEntityTitle = NAME
    data.PatientBirthDate, data.StudyInstanceUID, data.SOPInstanceUID = "19800423", UID, UID
    data.ViewCodeSequence, data.RequestAttributesSequence = [view], [nested]
    data.ImageLaterality, data.preamble = "L", NAME.encode().ljust(128)
    for group in (0x0009, 0x7FE1):
        data.private_block(group, NAME, create=True).add_new(1, "LO", NAME)
    return save(data, path)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("syntax", [*uid.UncompressedTransferSyntaxes, uid.JPEGBaseline8Bit])
def test_a_dicom_file_keeps_only_what_training_needs(tmp_path, syntax, count):
    timing = {"NumberOfFrames": count, "FrameTimeVector": [0, 200, 700][:count]}
    if syntax.is_compressed:
        pixels = encapsulate([tagged_still("JPEG")] * count)
        timing["PhotometricInterpretation"] = "YBR_FULL_422"
    else:
        pixels = np.stack([scene(number) for number in range(count)]).tobytes()

    copy = dcmread(exported(planted(dicom(pixels, syntax, **timing), tmp_path / "a")))

    assert (copy.PatientID, copy.PatientBirthDate) == ("patient-1", "")
    assert copy.StudyInstanceUID == copy.file_meta.MediaStorageSOPInstanceUID == PSEUDONYMS.uid(UID)
    assert copy.ViewCodeSequence[0].CodeValue == "399162004"


def test_a_dicom_video_loses_its_own_tags_across_fragments(tmp_path):
    video = tagged_video(tmp_path / "a.mp4").read_bytes()
    pixels = encapsulate([video], fragments_per_frame=len(video) // 50, has_bot=False)
    data = dicom(pixels, uid.MPEG4HP41F, NumberOfFrames=4, FrameTime=100)

    exported(planted(data, tmp_path / "a"))


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [("mp4", "libx264"), ("mov", "libx264"), ("mkv", "libx264"), ("avi", "mpeg4")],
)
def test_a_video_loses_its_tags_and_keeps_its_size(tmp_path, suffix, codec):
    path = tagged_video(tmp_path / f"a.{suffix}", codec)

    assert exported(path).stat().st_size == path.stat().st_size


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_a_still_loses_its_tags_and_stays_upright(tmp_path, kind, orientation):
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", NAME)
    options = {"JPEG": {"comment": NAME, "progressive": True}, "PNG": {"pnginfo": text}}
    content = tagged_still(kind, orientation, **options.get(kind, {}))
    (path := tmp_path / "a").write_bytes(content + NAME.encode())

    copy = Image.open(io.BytesIO(exported(path).read_bytes()))

    assert copy.format == ("JPEG" if kind == "JPEG" else "PNG")


def test_ids_and_codes_join_exams_into_patients():
    exams = [
        Clues("1", "a", None, "code"),
        Clues("2", "b", "ID-1", "CODE"),
        Clues("3", "c", "ID-1", ""),
        Clues("4", "d", None, "id-1"),
        Clues("5", "e", "ID-2", ""),
        Clues("6", "e", None, ""),
        Clues("7", "f", None, "other"),
        Clues("8", "g", None, "other"),
        Clues("9", "h", None, ""),
    ]

    names = [PSEUDONYMS.patient(group_by_patient(exams)[one.exam_id]) for one in exams]

    one, two = (PSEUDONYMS.patient(Clues("", "", id_, "")) for id_ in ("ID-1", "ID-2"))
    assert names == [*[one] * 4, two, two, "patient-7", "patient-7", "patient-9"]
    others = (Pseudonyms(b"key", "another"), Pseudonyms(b"another", "clinic"))
    assert len({one, two, *(other.patient(exams[1]) for other in others)}) == 4
