"""Makes the DICOM files that a hospital's devices send, and the settings that take them."""

import io
import json
from collections.abc import Sequence
from pathlib import Path

import av
import httpx
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

from benchmarks.drill.cluster import Cluster
from scopewise_media.frame import Picture

RULES = [
    {"match": {"Modality": "MG"}, "task": "mammography", "model": "mammography-phantom"},
    {"match": {"BodyPartExamined": "COLON"}, "task": "colonoscopy", "model": "colonoscopy-phantom"},
    {"match": {"Modality": "ES"}, "task": "surgery", "model": "surgery-phantom"},
]
STOW_TYPE = 'multipart/related; type="application/dicom"; boundary=drill-boundary'


def connect(cluster: Cluster, *destinations: dict[str, object], quiet_s: float = 1) -> None:
    """Have the processes that are started from now on take DICOM, and send to these."""
    rules, listed = json.dumps(RULES), json.dumps(destinations)
    cluster.set(pacs_rules=rules, pacs_quiet_s=quiet_s, destinations=listed)


def dicom_video(video: Path, **attributes: object) -> Dataset:
    """Wrap an H.264 file. It is of a new study, unless `StudyInstanceUID` is given."""
    with av.open(video) as container:
        stream = container.streams.video[0]
        stated = {"Rows": stream.height, "Columns": stream.width, "NumberOfFrames": stream.frames}
        stated |= {"FrameTime": f"{float(1000 / stream.average_rate):.3f}"}
    colour = {"SamplesPerPixel": 3, "PhotometricInterpretation": "YBR_PARTIAL_420"}
    stated |= colour | {"PlanarConfiguration": 0, "Modality": "ES"}
    data = _instance(uid.VideoEndoscopicImageStorage, uid.MPEG4HP41, stated | attributes)
    data.add_new("PixelData", "OB", encapsulate([video.read_bytes()], has_bot=False))
    return data


def dicom_still(picture: Picture, **attributes: object) -> Dataset:
    stated = {"Rows": picture.shape[0], "Columns": picture.shape[1], "Modality": "ES"}
    stated |= {"SamplesPerPixel": 3, "PhotometricInterpretation": "RGB", "PlanarConfiguration": 0}
    data = _instance(uid.VLEndoscopicImageStorage, uid.ExplicitVRLittleEndian, stated | attributes)
    data.add_new("PixelData", "OB", picture.tobytes())
    return data


def encoded(data: Dataset) -> bytes:
    data.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def stow_body(instances: Sequence[Dataset | bytes]) -> bytes:
    files = (one if isinstance(one, bytes) else encoded(one) for one in instances)
    head = b"--drill-boundary\r\nContent-Type: application/dicom\r\n\r\n"
    return b"".join(head + file + b"\r\n" for file in files) + b"--drill-boundary--\r\n"


def stow(client: httpx.Client, *instances: Dataset | bytes, path: str = "") -> httpx.Response:
    url, headers = f"/v1/dicomweb/studies{path}", {"Content-Type": STOW_TYPE}
    return client.post(url, content=stow_body(instances), headers=headers)


def _instance(sop_class: str, syntax: str, attributes: dict[str, object]) -> Dataset:
    data = Dataset()
    data.file_meta = FileMetaDataset()
    data.file_meta.TransferSyntaxUID = syntax
    data.SpecificCharacterSet, data.SOPClassUID = "ISO_IR 192", sop_class
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
        setattr(data, keyword, uid.generate_uid(None))
    depth = {"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7, "PixelRepresentation": 0}
    data.update(depth | attributes)
    return data
