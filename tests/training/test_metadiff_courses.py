from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from scopewise_inference.registry import open_analyser
from scopewise_inference.runtime import Runtime
from scopewise_inference.tasks.surgery.uncertainty import sharpened
from scopewise_models.adapter import AdapterConfig
from scopewise_models.backbones import PatchTrunk
from scopewise_models.metadiff.network import (
    DISSENT,
    UNLABELLED,
    MetaDiff,
    MetaDiffConfig,
    ProbeEncoder,
)
from scopewise_schemas.options import Options
from scopewise_training.datasets.cases import BACKGROUND, Dataset
from scopewise_training.export import export
from scopewise_training.front import Front
from scopewise_training.metadiff.course import Course, Lanes, MetaSet
from scopewise_training.metadiff.frames import build_course, with_less_data
from scopewise_training.metadiff.probe import as_read, chances, fit_probes
from scopewise_training.metadiff.settings import MetaSettings, ProbeNoise, SurgerySettings
from scopewise_training.metadiff.surgery import load_metadiff
from scopewise_training.metadiff.timelines import Viewing, make_up_operations
from tests.training.conftest import tiny_job, train_tiny

LABELS = np.array([0] * 80 + [1] * 15 + [2] * 5)
ROWS = np.arange(100)
COURSE = Course(torch.arange(100.0)[:, None], LABELS, ROWS, ROWS % 4, ROWS, [ROWS])


@pytest.fixture
def model():
    return MetaDiff(nn.Identity(), 1, 3, MetaDiffConfig(4))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_meta_set_is_balanced_and_is_not_trained_on(model, rng):
    meta_set = MetaSet(COURSE, MetaSettings(frames_per_phase=10, batch=30, context=4), rng)
    meta = meta_set.draw(model, rng)
    train = Lanes(COURSE, meta_set.holds, model.blank_memory(1)).next_window(100, rng)

    def learned(window):
        return set(window.inputs[window.labels != UNLABELLED].flatten().tolist())

    assert meta.labels[meta.labels != UNLABELLED].bincount().tolist() == [10, 10, 10]
    assert not learned(meta) & learned(train)
    assert len(learned(train)) == 100 - (10 + 3 + 1)


def test_the_meta_set_can_come_from_fewer_recordings(rng):
    meta_set = MetaSet(COURSE, MetaSettings(videos=2), rng)
    assert len(set(COURSE.recordings[meta_set.holds])) == 2


@pytest.mark.parametrize(("setting", "frames"), [("label_share", 100), ("frame_share", 30)])
def test_less_data_takes_away_labels_or_whole_frames(setting, frames, rng):
    less = with_less_data(COURSE, SurgerySettings(**{setting: 0.3}), rng)
    (rows,) = less.operations
    assert len(rows) == pytest.approx(frames, abs=8)
    assert (less.labels[rows] != UNLABELLED).sum() == pytest.approx(30, abs=8)


@pytest.mark.parametrize(
    ("background", "labels"),
    [("class", [0, 2, 1]), ("unlabelled", [0, UNLABELLED, 1]), ("dropped", [0, 1])],
)
def test_background_is_a_class_or_unlabelled_or_dropped(background, labels, tmp_path):
    job = tiny_job("surgery", tmp_path, background=background)
    case, names = job.dataset.cases[0], ["a", BACKGROUND, "b"]
    shots = [replace(shot, phase=name) for shot, name in zip(case.shots, names, strict=False)]
    job = replace(job, dataset=Dataset([], ["a", "b", BACKGROUND]))

    course = build_course(job, Front(job), [replace(case, shots=shots)], 1, job.settings)

    assert course.labels[course.operations[0]].tolist() == labels


@pytest.mark.parametrize(
    ("scope", "trained"),
    [
        ("classifier", set()),
        ("lstm", {"lstm"}),
        ("encoder", {"lstm", "layer4"}),
        ("trunk", {"lstm", "layer4", "layer1"}),
    ],
)
def test_the_second_stage_trains_only_its_scope(scope, trained, tmp_path):
    trunk = {"name": "test_resnet", "pretrained": False, "tuned": "last_stage"}
    run = train_tiny("surgery", tmp_path, trunk=trunk, scope=scope, encoder="summary", phantoms=2)
    before, after = run.read("pretraining"), run.read("meta_weighted")
    moved = " ".join(key for key in before if not torch.equal(before[key], after[key]))
    assert {part for part in ("lstm", "layer4", "layer1") if part in moved} == trained
    assert "classifier" in moved
    assert "running_mean" not in moved


def test_memory_is_carried_between_windows_and_cleared_between_operations(model, rng):
    lanes = Lanes(COURSE, np.zeros(100, bool), model.blank_memory(1))
    starts = []
    for _ in range(4):
        window = lanes.next_window(40, rng)
        starts.append((window.inputs[0, 0].item(), bool(window.memory.any())))
        lanes.remember(model(window)[1])
    assert starts == [(0, False), (40, True), (80, True), (0, False)]


def test_made_up_operations_follow_the_label_files_with_one_patients_frames(rng):
    labels, timeline = np.tile(LABELS, 2), [2] * 50 + [0] * 200 + [1] * 50
    viewings = make_up_operations(80, [timeline], [ROWS, 100 + ROWS], labels, rng)
    orders = {tuple(dict.fromkeys(labels[one.labelled].tolist())) for one in viewings}
    assert orders <= {(2, 0, 1), (2, 0), (2,), (0, 1), (0,), (1,)}
    assert {order[0] for order in orders} == {0, 1, 2}
    assert all(len(set(one.shown // 100)) == 1 for one in viewings)


def test_made_up_operations_have_gaps_cold_starts_and_misleading_openings(rng):
    viewings = make_up_operations(80, [[2] * 50 + [0] * 200], [ROWS], LABELS, rng)
    waits = [set(np.diff(one.seconds).tolist()) for one in viewings]

    assert min(set.union(*waits)) == 1
    assert {1} in waits
    assert max(set.union(*waits)) > 30
    assert any(LABELS[one.labelled[0]] == 0 and one.seconds[0] == 0 for one in viewings)
    assert any(LABELS[one.shown[0]] != LABELS[one.labelled[0]] for one in viewings)


def test_the_probes_answers_for_training_come_from_probes_that_never_saw_the_patient(tmp_path, rng):
    job = tiny_job(
        "surgery",
        tmp_path,
        checkpoint_every_s=60,
        probe_training={"steps": 60, "batch": 32, "learning_rate": 0.01},
    )
    layout = np.dtype([("tokens", np.float32, (2, 100))])
    noise = [{"tokens": rng.normal(size=(2, 100))} for _ in ROWS]
    tokens = job.shelve("", ["noise"], layout, lambda _: noise).column("tokens")
    course = replace(COURSE, inputs=tokens, labels=rng.integers(2, size=100))
    front = type("Plain", (nn.Identity,), {"measure": lambda *_: None})()
    encoder = ProbeEncoder(100, 2, AdapterConfig(16, 0), members=2)

    out_of_fold = fit_probes(job, front, encoder, course, [ROWS % 2 == 0, ROWS % 2 == 1])

    own = encoder.probes[0](tokens[ROWS[1::2]])
    assert (own.argmax(1).numpy() == course.labels[1::2]).mean() > 0.95
    assert (out_of_fold.argmax(1).numpy() == course.labels).mean() < 0.65
    torch.testing.assert_close(out_of_fold[::2], encoder.probes[0](tokens[ROWS[::2]]))


def test_a_probe_draws_every_phase_equally_often():
    assert np.bincount(LABELS, chances(LABELS, ROWS % 4)) == pytest.approx([1 / 3] * 3)


def test_a_patients_errors_last_for_the_operation_and_a_frames_do_not(rng):
    real = replace(COURSE, inputs=torch.zeros(100, 3))
    viewings = [Viewing(ROWS, ROWS, ROWS), Viewing(ROWS, ROWS[::-1], ROWS)]

    def read(**noise):
        course = as_read(real, viewings, ProbeNoise(**noise), rng)
        assert course.labels[course.operations[1]].tolist() == LABELS[::-1].tolist()
        return [len(course.inputs[rows, :3].unique(dim=0)) for rows in (*course.operations, ...)]

    assert read(frame=0, patient=1) == [1, 1, 2]
    assert read(frame=1, patient=0) == [100, 100, 200]


def test_the_server_follows_a_gappy_stream_as_training_did(tmp_path):
    changes = {"encoder": "probe", "members": 2, "diffusion": False}
    run = train_tiny("surgery", tmp_path / "run", **changes)
    export(run, tmp_path / "bundle")
    analyser = open_analyser(tmp_path / "bundle", Runtime("cpu"))
    model = load_metadiff(run, PatchTrunk(32))
    tokens, seconds = torch.randn(4, 65, 48), np.array([700, 701, 730, 1500])

    def served(times_s):
        tracker, replies = analyser.start(Options()), []
        for frame, time_s in zip(tokens.numpy(), times_s.tolist(), strict=True):
            replies.append(tracker.follow(frame[None], time_s))
            state, tracker = tracker.state(), analyser.start(Options())
            tracker.restore(state)
        return np.array([[*reply.probabilities.values()] for reply in replies])

    probes, model.encoder, members = model.encoder.probes, nn.Identity(), []
    logits = torch.stack([probe(tokens).detach() for probe in probes])
    for own in logits.mean(0).lerp(logits, DISSENT):
        real = replace(COURSE, inputs=own)
        quiet, viewing = ProbeNoise(frame=0, patient=0), Viewing(ROWS[:4], ROWS[:4], seconds)
        inputs = as_read(real, [viewing], quiet, np.random.default_rng(0)).inputs
        members.append(model.classify(inputs[None], model.blank_memory(1))[0][0].softmax(1))
    expected = sharpened(sum(members).detach().numpy() / 2, run.record.config.sharpness)

    np.testing.assert_allclose(served(seconds), expected, atol=1e-5)
    assert np.abs(served(np.arange(4)) - expected).max() > 1e-4
