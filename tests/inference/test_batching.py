"""Streams share batches as they would on a GPU, and get the answers that they get alone."""

import hashlib
import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from benchmarks.drill.cluster import eventually
from scopewise import SHIPPED_BUNDLES
from scopewise_inference import analyser as analysers
from scopewise_inference.registry import open_analyser
from scopewise_inference.runtime import Runtime, batching
from scopewise_inference.runtime.batching import Batcher
from scopewise_inference.runtime.profiling import Profile, step
from scopewise_media.phantoms import SurgeryPhantom
from scopewise_schemas.options import Options


def with_a_batch_axis(folder):
    """Copy the surgery phantom, and let its backbone take up to three pictures."""
    shutil.copytree(SHIPPED_BUNDLES / "surgery-phantom", folder)
    model = onnx.load(folder / "trunk.onnx")
    shapes = {node.input[1] for node in model.graph.node if node.op_type == "Reshape"}
    for one in model.graph.initializer:
        if one.name in shapes:
            sides = np.array([-1, *numpy_helper.to_array(one)[1:]])
            one.CopyFrom(numpy_helper.from_array(sides, one.name))
    model.graph.ClearField("value_info")
    for one in (*model.graph.input, *model.graph.output):
        one.type.tensor_type.shape.dim[0].dim_param = "pictures"
    (folder / "trunk.onnx").write_bytes(content := model.SerializeToString())
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["graphs"]["trunk"]["sha256"] = hashlib.sha256(content).hexdigest()
    manifest["graphs"]["trunk"]["inputs"]["pictures"]["largest"][0] = 3
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def test_streams_in_a_batch_get_the_answers_that_they_get_alone(tmp_path, monkeypatch):
    bundle, batches, answer = with_a_batch_axis(tmp_path / "bundle"), [], batching._answer
    streams = [Options(seed=1), Options(samples=7), Options(samples=950), Options(steps=3)]
    streams += [Options(seed=seed) for seed in (2, 3)]
    pictures = [*map(SurgeryPhantom(1).picture, range(0, 40, 5))]
    all_are_due = threading.Barrier(len(streams), timeout=60)

    def slowly(run, batch):
        batches.append((batch[0].inputs[0].ndim, len(batch), sum(call.rows for call in batch)))
        time.sleep(0.1)
        answer(run, batch)

    def answers(analyser, pool):
        def stream(number):
            tracker, found = analyser.start(streams[number]), []
            for second in range(3):
                all_are_due.wait()
                with analyser.threads.live_frame():
                    found.append(tracker.feed(pictures[number + second], second))
            return [[*one.probabilities.values(), *one.piw.values()] for one in found]

        return np.array(list(pool.map(stream, range(len(streams)))))

    monkeypatch.setattr(batching, "_answer", slowly)
    with ThreadPoolExecutor(len(streams)) as pool:
        alone = answers(open_analyser(bundle, Runtime("cpu", threads=6)), pool)
        assert not batches
        monkeypatch.setattr(analysers, "batches_streams", lambda runtime: True)
        together = answers(open_analyser(bundle, Runtime("cpu", threads=6)), pool)

    assert together == pytest.approx(alone, abs=1e-4)
    assert {axes for axes, calls, _ in batches if calls > 1} == {4, 2}
    assert all(rows <= {4: 3, 2: 1000}[axes] for axes, _, rows in batches)


def test_a_failure_reaches_its_whole_batch_and_no_other():
    batcher, may_end = Batcher(8), threading.Event()

    def doubled(rows):
        may_end.wait(30)
        if (rows < 0).any():
            raise ValueError
        return 2 * rows

    with ThreadPoolExecutor() as pool:
        first = pool.submit(batcher, doubled, np.ones(1))
        eventually(lambda: batcher._is_running)
        failing = [pool.submit(batcher, doubled, np.array([value])) for value in (-1, 1)]
        eventually(lambda: len(batcher._waiting) == 2)
        may_end.set()

    assert [type(one.exception()) for one in failing] == [ValueError] * 2
    assert [first.result(), batcher(doubled, np.array([3]))] == [2, 6]


def test_the_stream_that_runs_a_batch_is_not_paused_within_it():
    pauses = []

    def in_steps(rows):
        for _ in range(3):
            with step("model"):
                pass
        return rows

    with Profile(lambda: pauses.append(None)).watching():
        Batcher(8)(in_steps, np.ones(1))

    assert len(pauses) == 1
