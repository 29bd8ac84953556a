"""A very large still is reduced as it is decoded, and fits in a small amount of memory."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from scopewise_media.decoding import reduction
from scopewise_media.frame import resize
from scopewise_media.phantoms import MammographyPhantom
from scopewise_media.recording import open_recording
from scopewise_media.stills import decode_picture, read_still
from scopewise_schemas.base import Side
from scopewise_schemas.errors import LimitError
from tests.media.recordings import dicom, difference, image_bytes, save, scene

WIDTH, HEIGHT = 10240, 7720
CAP_MB = 1200
DEEP = {"BitsAllocated": 16, "BitsStored": 16, "HighBit": 15}
GREY = {"SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2"}
TURNED = Image.Exif()
TURNED[0x0112] = 6


def pillow(mode="RGB", **options):
    return lambda path, picture: Image.fromarray(picture).convert(mode).save(path, **options)


def as_dicom(pixels, syntax=uid.ExplicitVRLittleEndian, **elements):
    def write(path, picture):
        rows, columns = picture.shape[:2]
        save(dicom(pixels(picture), syntax, Rows=rows, Columns=columns, **elements), path)

    return write


WRITERS = {
    "a.jpg": pillow(exif=TURNED),
    "cmyk.jpg": pillow("CMYK"),
    "a.png": pillow(compress_level=1),
    "alpha.png": pillow("RGBA", exif=TURNED),
    "palette.png": pillow("P", transparency=0),
    "grey.png": lambda path, picture: cv2.imwrite(path, picture[..., 1] * np.uint16(16)),
    "a.tif": pillow(compression="packbits"),
    "turned.tif": pillow(exif=TURNED),
    "float.tif": pillow("F"),
    "deep.tif": lambda path, picture: cv2.imwrite(path, picture * np.uint16(16)),
    "a.webp": pillow(method=0, exif=TURNED),
    "a.heic": pillow("L", quality=30, enc_params={"preset": "ultrafast"}),
    "a.bmp": pillow(),
    "grey.dcm": as_dicom(lambda rgb: (rgb[..., 1] * np.uint16(16)).tobytes(), **GREY | DEEP),
    "jpeg.dcm": as_dicom(
        lambda picture: encapsulate([image_bytes(picture, "JPEG")]),
        uid.JPEGBaseline8Bit,
        PhotometricInterpretation="YBR_FULL_422",
    ),
}

UNDER_A_CAP = """
import re, resource, sys
import scopewise
from scopewise_media.recording import open_recording

models = {task: scopewise.load(f"{task}-phantom", "cpu") for task in
          ("colposcopy", "colonoscopy", "surgery", "mammography")}
used = int(re.search(r"VmData:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (used + int(sys.argv[1]) * 10**6,) * 2)
for path in sys.argv[2:]:
    [(_, picture)] = open_recording([path]).pictures(1)
    assert sorted(picture.shape) == [3, 1930, 2560], (path, picture.shape)
for task, model in models.items():
    result = model.analyze(sys.argv[2], **({"sides": ["left"]} if task == "mammography" else {}))
    assert result.input.frames_read == 1 and not result.input.partial
assert result.assessed
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap.")
def test_79_megapixels_fit_under_a_memory_cap(tmp_path):
    breast = MammographyPhantom(7).picture_of(Side.LEFT)
    picture = cv2.resize(breast, (WIDTH, HEIGHT), interpolation=cv2.INTER_NEAREST)
    names = ["grey.dcm", "jpeg.dcm", "a.jpg", "a.png", "a.tif", "a.webp", "a.heic"]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: WRITERS[name](tmp_path / name, picture), names[::-1]))

    command = [sys.executable, "-c", UNDER_A_CAP, str(CAP_MB), *(tmp_path / n for n in names)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stderr
    with pytest.raises(LimitError):
        decode_picture((tmp_path / "a.jpg").read_bytes())


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(reduction, "LARGEST_WHOLE_PIXELS", 200_000)
    monkeypatch.setattr(reduction, "_MOST_REDUCED_PIXELS", 30_000)
    monkeypatch.setattr(reduction, "_STRIP_PIXELS", 30_000)


@pytest.mark.usefixtures("low_limits")
@pytest.mark.parametrize("name", WRITERS)
def test_a_reduced_still_shows_the_whole_one(tmp_path, name):
    WRITERS[name](tmp_path / name, resize(scene(), 640, 480))
    whole = read_still(tmp_path / name)

    [(_, reduced)] = open_recording([tmp_path / name]).pictures(1)

    assert difference(reduced, resize(whole, whole.shape[1] // 4, whole.shape[0] // 4)) < 2.5


@pytest.mark.usefixtures("low_limits")
@pytest.mark.parametrize("kind", [np.asarray, Image.fromarray])
def test_a_picture_in_memory_is_reduced_too(kind):
    [(_, reduced)] = open_recording([kind(resize(scene(), 641, 483))]).pictures(1)
    assert reduced.shape == (121, 161, 3)


def test_cameras_and_mammography_units_keep_every_pixel():
    assert reduction.reduction_factor(6048, 4024) == reduction.reduction_factor(4728, 5928) == 1
