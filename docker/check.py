"""Checks an image from inside, as its user. docker/check-images builds each one and runs this."""

import ctypes
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import onnxruntime
from PIL import Image

from scopewise_inference.runtime.gpu import DRIVER, load_cuda_libraries, load_tensorrt
from scopewise_schemas.base import Task
from scopewise_schemas.reports import ReportFormat

KEY = "a-key-for-this-check-only"
STILLS = ("jpg", "png", "webp", "heic", "avif", "tiff", "bmp")
SITE = Path(onnxruntime.__file__).parents[1]


def scopewise(*arguments: str) -> str:
    return subprocess.check_output(["scopewise", *arguments], text=True)


@contextmanager
def server() -> Iterator[httpx.Client]:
    os.environ.update(SCOPEWISE_API_KEYS=KEY, SCOPEWISE_API_KEY=KEY)
    command = ["scopewise", "serve", "--host", "127.0.0.1", "--port", "0", "--device", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            lines = []
            for line in process.stderr or ():
                if ready := re.search(r"Ready at (\S+),", line):
                    break
                lines.append(line)
            else:
                raise SystemExit(f"The server did not start:\n{''.join(lines)}")
            headers = {"Authorization": f"Bearer {KEY}"}
            yield httpx.Client(base_url=ready[1], headers=headers, timeout=600, trust_env=False)
        finally:
            process.terminate()


def upload(api: httpx.Client, task: Task, files: list[str], **options: Any) -> dict[str, Any]:
    form = {"task": task, "options": json.dumps(options)}
    parts = [("file", Path(file).read_bytes()) for file in files]
    exam: dict[str, Any] = api.post("/v1/exams?wait=600", data=form, files=parts).json()
    assert exam["status"] == "done", exam
    return exam


def serving() -> None:
    """Upload each task's phantom and each kind of still, get each report, and stream."""
    with server() as api:
        for task in Task:
            file = f"{task}.png" if task == Task.MAMMOGRAPHY else f"{task}.mp4"
            sides = json.loads(scopewise("sample", task, file)).get("files")
            files, options = ([*sides.values()], {"sides": [*sides]}) if sides else ([file], {})
            exam = upload(api, task, files, **options)
            formats = [one for one in ReportFormat if one != "mp4" or task == Task.COLONOSCOPY]
            for report in formats:
                api.get(f"/v1/exams/{exam['id']}/report?format={report}").raise_for_status()
            print(f"{task}: an upload, and its reports in {', '.join(formats)}")
        scopewise("frames", "colonoscopy.mp4", "--out", "frames", "--fps", "0.1")
        for still in write_stills("frames/000000.png"):
            upload(api, Task.COLONOSCOPY, [still])
        print(f"stills in {', '.join(STILLS)}, and in DICOM as JPEG-LS, JPEG 2000 and RLE")
        for task in (Task.SURGERY, Task.COLONOSCOPY):
            where = "--server", str(api.base_url), "--task", task
            replies = scopewise("stream", f"{task}.mp4", *where, "--duration", "3").splitlines()
            kinds = [json.loads(reply)["type"] for reply in replies]
            assert kinds[-1] == "summary", kinds
            assert {"phase", "polyp"} & {*kinds}, kinds
            print(f"{task}: a stream of {len(kinds) - 2} frames")
        for page in ("/", "/docs", "/metrics"):
            api.get(page).raise_for_status()


def write_stills(source: str) -> Iterator[str]:
    import numpy as np
    import pillow_heif
    import pydicom
    from pydicom import uid

    pillow_heif.register_heif_opener()
    picture = Image.open(source)
    for suffix in STILLS:
        picture.save(file := f"still.{suffix}")
        yield file
    for syntax in (uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless):
        dataset = pydicom.Dataset()
        dataset.SOPClassUID = uid.VLEndoscopicImageStorage
        dataset.set_pixel_data(np.asarray(picture), "RGB", 8)
        dataset.compress(syntax)
        dataset.save_as(file := "still.dcm", enforce_file_format=True)
        yield file


def s3() -> None:
    """Load what S3 and its ways of signing in need. No request is made."""
    import botocore.session
    import s3fs  # noqa: F401

    for service in ("s3", "sts", "sso", "sso-oidc"):
        botocore.session.get_session().get_service_model(service)
    print("the client for S3")


def gpu_libraries(provider: str = "cuda") -> None:
    """Check that every library that a provider is linked to, or that cuDNN opens, is found."""
    assert load_cuda_libraries() == []
    needing = [SITE / f"onnxruntime/capi/libonnxruntime_providers_{provider}.so"]
    needing += sorted(SITE.glob("nvidia/cudnn/lib/libcudnn*"))
    needed = set()
    for library in needing:
        listing = subprocess.check_output(["ldd", library], text=True)
        needed |= set(re.findall(r"(\S+) => not found", listing)) - {DRIVER}
    for name in needed:
        ctypes.CDLL(name)  # The loader knows it by this name only if scopewise has loaded it.
    print(f"the {provider} provider's libraries: {', '.join(sorted(needed))}")


def tensorrt_libraries() -> None:
    assert load_tensorrt()
    gpu_libraries("tensorrt")


def doctor() -> None:
    """With or without a GPU, doctor's output is JSON, and its verdict is the device's."""
    command = ["scopewise", "doctor", "--only", "surgery-phantom"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    checks = {check["check"]: check for check in json.loads(done.stdout)["checks"]}
    assert checks["device"]["ok"] == Path("/dev/nvidiactl").exists(), checks
    print(f"doctor: {checks['device']['detail']}")


def training() -> None:
    for task in (Task.SURGERY, Task.MAMMOGRAPHY):
        run = json.loads(scopewise("train", task, "phantom", "--preset", "tiny", "--out", task))
        scopewise("export", task, "--out", f"{task}-tiny")
        print(f"{task}: a tiny model trained on {run['device']}, and exported")


CHECKS = {
    "cpu": [serving, s3],
    "gpu": [gpu_libraries, doctor, s3],
    "tensorrt": [tensorrt_libraries, doctor],
    "train": [training],
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(SCOPEWISE_DATA=f"{folder}/data", SCOPEWISE_API_KEYS=KEY)
        assert os.getuid() == 10001
        assert all(os.access(path, os.W_OK) for path in ("/data", "/models", "/cache"))
        for check in CHECKS[sys.argv[1]]:
            check()
