"""A sound file is never blamed for a shortage of memory or descriptors."""

import errno
import json
import subprocess
import sys

import av
import cv2
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from scopewise_media.frame import resize
from scopewise_media.shortage import reporting_shortage
from tests.media.recordings import dicom, image_bytes, save, scene, write_video

UNDER_RISING_LIMITS = """
import json, os, re, resource, sys
from scopewise_media.recording import open_recording

def outcome(path, kind, limit):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (limit, before[1]))
    try:
        recording = open_recording([path])
        faults = [frame.fault for frame in recording.frames(5)]
        return "damage" if recording.input.partial or "damaged" in faults else "read"
    except Exception as error:
        return error.errno if type(error) is OSError else repr(error)
    finally:
        resource.setrlimit(kind, before)

def data_bytes():
    return int(re.search(r"VmData:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024

found = {}
for path in sys.argv[1:]:
    [*open_recording([path]).frames(5)]
    files = len(os.listdir("/proc/self/fd")) - 1
    found[path] = [outcome(path, resource.RLIMIT_NOFILE, files + more) for more in range(3)]
    for megabytes in (1, 2, 4, 6, 9, 13, 18, 300):
        found[path].append(outcome(path, resource.RLIMIT_DATA, data_bytes() + megabytes * 2**20))
print(json.dumps(found))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap.")
def test_a_real_shortage_is_an_os_error(tmp_path):
    picture = resize(scene(), 1600, 1200)
    for name in ("a.jpg", "a.png", "a.webp", "a.tif"):
        Image.fromarray(picture).save(tmp_path / name, progressive=True, method=0)
    pixels, size = encapsulate([image_bytes(picture, "JPEG")]), {"Rows": 1200, "Columns": 1600}
    save(dicom(pixels, uid.JPEGBaseline8Bit, **size), tmp_path / "a.dcm")
    write_video(tmp_path / "a.mp4", ticks=range(6), draw=lambda tick: picture)

    command = [sys.executable, "-c", UNDER_RISING_LIMITS, *tmp_path.iterdir()]
    # Freed memory goes back to the system, so that each try starts with none in hand.
    settings = {"MALLOC_MMAP_THRESHOLD_": "65536", "OPENCV_FOR_THREADS_NUM": "1"}
    done = subprocess.run(
        command, capture_output=True, check=True, env=settings | {"OMP_NUM_THREADS": "1"}
    )

    for path, outcomes in json.loads(done.stdout).items():
        assert set(outcomes) == {errno.EMFILE, errno.ENOMEM, "read"}, path


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (MemoryError(), errno.ENOMEM),
        (av.error.MemoryError(errno.ENOMEM, "Cannot allocate memory"), errno.ENOMEM),
        (av.error.OSError(errno.ENFILE, "Too many open files", "name.mp4"), errno.ENFILE),
        (cv2.error("(-4:Insufficient memory) Failed to allocate 9 bytes"), errno.ENOMEM),
    ],
)
def test_each_library_s_error_becomes_a_plain_one(error, code):
    with pytest.raises(OSError, match=f"Errno {code}") as raised, reporting_shortage():
        raise error
    assert (type(raised.value), raised.value.filename) == (OSError, None)
