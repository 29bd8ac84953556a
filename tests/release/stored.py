"""Writes one small example of each stored format, with what the release answers about it.

Everything is made from phantoms, through the command line and a server on loopback:

    runs/NAME/       a run of the preset `tiny`, interrupted in its last stage, less its cache and
                     curves. `runs/NAME.json` has its command and the losses of the steps left.
    bundles/TASK/    a tiny bundle. `bundles/TASK.json` has its result on files of `inputs/`.
    data/            a server's data folder, less its audit log and locks: exams, reviews, previews
                     and streams whose connection was dropped. `exams.json` has the server's replies
                     about them, and `streams.json` those of streams that were never broken.
"""

import hashlib
import io
import json
import re
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
import pydicom
from PIL import Image
from pydicom.uid import ExplicitVRLittleEndian, SecondaryCaptureImageStorage

from tests.release.recipes import as_flags
from tests.release.support import attempt, command
from tests.service.harness import serving

FOR_EVER = {"retention_s": 1e10, "resume_within_s": 1e10}
"""Settings under which a server neither erases old uploads nor ends old streams."""
RUNS = {
    "surgery": ("surgery", {}, "meta_weighted"),
    "surgery-members": ("surgery", {"encoder": "probe", "members": 2}, "meta_weighted"),
    "colposcopy": ("colposcopy", {"members": 2}, "os_finder"),
    "colonoscopy": ("colonoscopy", {}, "diagnosis"),
    "mammography": ("mammography", {}, "diagnosis"),
}
"""Each run's task, its changes to the preset, and the stage in which it is interrupted."""
LONGER = {
    "surgery": {
        "adapter.width": 16,
        "network.memory_width": 16,
        "network.denoiser.width": 16,
        "pretraining.steps": 400,
        "pretraining.batch": 4,
        "meta_weighted.steps": 150,
        "meta_weighted.learning_rate": 0.01,
        "checkpoint_every_s": 600,
    },
    "colonoscopy": {
        "supervision": "frame",
        "smoothing_s": 1.0,
        "learner_training.steps": 250,
        "learner_training.learning_rate": 0.01,
        "checkpoint_every_s": 600,
    },
}
"""The bundles that streams use are trained until their answers depend on earlier frames."""
STREAMS = {"surgery": {"fps": 1, "seed": 5, "samples": 20}, "colonoscopy": {"fps": 5, "seed": 5}}
FRAMES, FRAMES_BEFORE_BREAK = 12, 7
PATIENT = {
    "PatientName": "Phantom^Paula",
    "PatientID": "P-17",
    "PatientBirthDate": "19700101",
    "AccessionNumber": "A-42",
    "StudyInstanceUID": "2.25.1",
}


def write_stored(release):
    for name in RUNS:
        _write_run(release / "runs" / name, *RUNS[name])
    inputs = _write_inputs(release / "inputs")
    for task, files in inputs.items():
        _write_bundle(release / "bundles" / task, task, files)
    with serving(release / "data", [release / "bundles"], snapshot_every_s=3, **FOR_EVER) as api:
        _write_json(release / "streams.json", {t: _break_stream(api, t, release) for t in STREAMS})
        _write_json(release / "exams.json", _write_exams(api, inputs))
    for path in (release / "data").iterdir():
        if path.name not in ("bundles", "exams", "keys", "retained", "streams"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for lock in (release / "data").rglob("*.lock"):
        lock.unlink()


def _write_json(path, value):
    path.write_text(json.dumps(value, indent=1) + "\n")


class _InterruptingLog(io.StringIO):
    """Raises Ctrl-C once a stage has saved its second step."""

    def __init__(self, stage):
        super().__init__()
        self._line = f"{stage}: step 2 of"

    def write(self, text):
        if self._line in text:
            raise KeyboardInterrupt
        return super().write(text)


def steps_in(log):
    """List the number and the loss of each training step that a log reports."""
    return [[int(n), float(loss)] for n, loss in re.findall(r"step (\d+) of \d+, loss (\S+)", log)]


def _write_run(run, task, settings, stage):
    arguments = ["train", task, "phantom", "--preset", "tiny", *as_flags(settings)]
    with suppress(KeyboardInterrupt):
        attempt(*arguments, "--out", run, log=_InterruptingLog(stage))
    assert list(run.glob("*.unfinished.*")), f"The run has no stage named {stage}."
    shutil.rmtree(run / "cache")
    shutil.rmtree(run / "curves")
    with TemporaryDirectory() as folder:
        copy = shutil.copytree(run, Path(folder, "run"))
        status, _, log = attempt(*arguments, "--out", copy)
    assert status == 0, log
    _write_json(run.with_suffix(".json"), {"command": arguments, "steps_left": steps_in(log)})


def _write_inputs(folder):
    """Write a few small pictures of each task's phantom, as a video, PNG or DICOM files."""
    folder.mkdir()
    with TemporaryDirectory() as drafts:
        for task in STREAMS:
            command("sample", task, video := Path(drafts, f"{task}.mp4"), "--seed", 3)
            _write_video(folder / video.name, _pictures(video, 20)[:FRAMES], STREAMS[task]["fps"])
        command("sample", "colposcopy", video := Path(drafts, "cervix.mp4"), "--seed", 3)
        _write_dicom(folder / "cervix.dcm", _pictures(video, 10)[6])
        command("sample", "mammography", left := Path(drafts, "breast.png"), "--seed", 3)
        for path in (left, left.with_stem("breast-right")):
            Image.open(path).reduce(2).save(folder / path.name)
    return {
        **{task: [folder / f"{task}.mp4"] for task in STREAMS},
        "colposcopy": [folder / "cervix.dcm"],
        "mammography": [folder / "breast.png", folder / "breast-right.png"],
    }


def _pictures(video, every):
    with av.open(video) as container:
        frames = (f for n, f in enumerate(container.decode(video=0)) if n % every == 0)
        return [frame.to_image().resize((160, 120)) for frame in frames]


def _write_video(path, pictures, fps):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", fps, {"crf": "20"})
        stream.width, stream.height = pictures[0].size
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())


def _write_dicom(path, picture):
    still = pydicom.Dataset()
    still.update(PATIENT | {"SeriesInstanceUID": "2.25.2", "SOPInstanceUID": "2.25.3"})
    still.SOPClassUID = SecondaryCaptureImageStorage
    still.set_pixel_data(np.asarray(picture), "RGB", 8, generate_instance_uid=False)
    still.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    still.save_as(path, enforce_file_format=True)


def _write_bundle(bundle, task, files):
    with TemporaryDirectory() as run:
        settings = as_flags(LONGER.get(task, {}))
        command("train", task, "phantom", "--preset", "tiny", *settings, "--out", run)
        command("export", run, "--out", bundle, "--name", f"pinned-{task}")
    options = {"sides": ["left", "right"]} if task == "mammography" else {}
    result = command("analyze", task, *files, "--model", bundle, "--options", json.dumps(options))
    assert result["assessed"], result["reason"]
    recorded = {"files": [file.name for file in files], "options": options, "result": result}
    _write_json(bundle.with_suffix(".json"), recorded)


def stream_frames(release, task):
    """Give each frame of a release's recording as a PNG file."""
    files = []
    for picture in _pictures(release / "inputs" / f"{task}.mp4", 1):
        picture.save(file := io.BytesIO(), "PNG")
        files.append(file.getvalue())
    return files


def without_latency(reply):
    return {key: value for key, value in reply.items() if key != "latency_ms"}


def _break_stream(api, task, release):
    frames = stream_frames(release, task)
    query = {"task": task, "model": f"pinned-{task}", **STREAMS[task]}
    with api.stream(**query) as unbroken:
        replies = [without_latency(unbroken.ask(frame)) for frame in frames]
        summary = unbroken.end()
    exam = api.reaches(unbroken.first["stream_id"], "done")
    with api.stream(**query) as broken:
        for frame in frames[:FRAMES_BEFORE_BREAK]:
            broken.ask(frame)
    return {
        "ready": broken.first | {"next_seq": FRAMES_BEFORE_BREAK},
        "replies": replies,
        "summary": summary,
        "exam": {key: exam[key] for key in ("task", "model", "options", "status", "result")},
    }


def upload_once(api, video):
    """Upload with an idempotency key, so that a repeat has to give the same exam."""
    options, headers = {"seed": 9, "steps": 3, "samples": 7}, {"Idempotency-Key": "pinned"}
    return api.upload(
        "surgery", video, model="pinned-surgery", options=options, headers=headers, wait=60
    ).json()


def _write_exams(api, inputs):
    operation = upload_once(api, *inputs["surgery"])["id"]
    rerun = api.post(f"/v1/exams/{operation}/reruns?wait=60", json={"options": {"seed": 1}})
    options = {"stages": ["acetic"], "centre": [0.4, 0.6], "rotation_deg": 30, "mirrored": True}
    cervix = api.upload(
        "colposcopy", *inputs["colposcopy"], model="pinned-colposcopy", options=options, wait=60
    ).json()["id"]
    segments = [{"phase": "Preparation", "start_s": 0, "end_s": FRAMES}]
    about = {"reviewer": "A test", "patient": "P-17", "note": "This is a phantom."}
    for exam, review in [
        (rerun.json()["id"], {"verdict": "rejected"}),
        (operation, {"verdict": "accepted"}),
        (
            operation,
            {"verdict": "corrected", "findings": {"task": "surgery", "segments": segments}},
        ),
        (cervix, {"verdict": "corrected", "findings": {"task": "colposcopy", "biopsy_hours": [3]}}),
    ]:
        api.post(f"/v1/exams/{exam}/reviews", json=review | about).raise_for_status()

    listed = api.get("/v1/exams").json()["exams"]
    paths = [f"/v1/datasets/surgery?phantoms={wanted}" for wanted in ("true", "false")]
    for path in (f"/v1/exams/{exam['id']}" for exam in listed):
        paths += [path, f"{path}/reviews", f"{path}/previews"]
        paths += [image["url"] for image in api.get(path).json()["result"]["images"]]
        count = len(api.get(f"{path}/previews").json()["times_s"])
        paths += [f"{path}/previews/{number}" for number in range(count)]
    replies = {path: content_of(api.get(path)) for path in paths}
    return {"uploaded_once": operation, "of_dicom": cervix, "listed": listed, "replies": replies}


def content_of(reply):
    """Give a reply's JSON, or the hash of its picture."""
    if reply.raise_for_status().headers["content-type"].startswith("image/"):
        return hashlib.sha256(reply.content).hexdigest()
    return reply.json()
