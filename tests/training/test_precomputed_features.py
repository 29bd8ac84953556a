import numpy as np
import pytest

from scopewise_inference.bundle import Bundle
from scopewise_inference.registry import ModelRegistry
from scopewise_inference.runtime import Runtime
from scopewise_schemas.errors import InputError

PATIENTS = range(8)


def separable(labels, seed, grid=()):
    noise = np.random.default_rng(seed).normal(0, 0.3, (len(labels), *grid, 6))
    return (noise + 3 * np.eye(6)[labels].reshape(len(labels), *[1] * len(grid), 6)).astype("f4")


def surgery(folder):
    for n in PATIENTS:
        labels = np.repeat([0, 1, 2], [6, 4 + n, 6])
        np.savez(folder / f"op{n}.npz", features=separable(labels, n), labels=labels)


def colonoscopy(folder):
    for n in PATIENTS:
        labels = np.repeat([0, 1, 0], 4) * (n % 4 > 0)
        np.savez(folder / f"colon{n}.npz", features=separable(labels, n), labels=labels)


def colposcopy(folder):
    rows = ["file,patient,stage,hours"]
    for n in PATIENTS:
        stills = separable([n % 2] * 2, n, (2, 2))
        for stage, features in zip(["acetic", "iodine"], stills, strict=True):
            np.save(folder / f"{n}-{stage}.npy", features)
            rows.append(f"{n}-{stage}.npy,P{n},{stage},{[3, 9][n % 2]}")
    (folder / "labels.csv").write_text("\n".join(rows))


def mammography(folder):
    rows = ["file,patient,side,malignant"]
    for n in PATIENTS:
        for side, label in zip("LR", [n % 2, 1 - n % 2], strict=True):
            np.save(folder / f"{n}{side}.npy", separable([label], 2 * n + label))
            rows.append(f"{n}{side},P{n},{side},{label}")
    (folder / "labels.csv").write_text("\n".join(rows))


LEARNER = ["learner_training={steps=25, batch=4, learning_rate=0.02}"]
PROBES = [
    'encoder="probe"',
    "members=2",
    "diffusion=false",
    "probe_noise={frame=0, patient=0}",
    "probe_training={steps=15, learning_rate=0.03}",
    "pretraining={steps=40, batch=8, learning_rate=0.03}",
]


@pytest.mark.parametrize(
    ("write", "changes", "score"),
    [
        (surgery, PROBES, "accuracy"),
        (colonoscopy, [*LEARNER, 'supervision="frame"'], "auc"),
        (colposcopy, [*LEARNER, 'head="pooled"'], "hour_auc"),
        (mammography, LEARNER, "auc"),
    ],
    ids=["surgery", "colonoscopy", "colposcopy", "mammography"],
)
def test_a_model_learns_from_features_and_refuses_pictures(
    write, changes, score, scopewise, videos, tmp_path
):
    (data := tmp_path / "data").mkdir()
    write(data)
    task, changes = write.__name__, [*changes, "split.test_share=0.25", "checkpoint_every_s=60"]
    options = [word for change in changes for word in ("--set", change)]

    trained = scopewise("train", task, data, "--preset", "tiny", "--out", "run", *options).json
    graphs = scopewise("export", "run", "--out", "ours").json["difference_from_torch"]
    report = scopewise("evaluate", "ours", data).json

    assert "no backbone, augmentation or generator" in trained["notes"][-1]
    assert not {"trunk", "generator"} & graphs.keys()
    assert report["scores"]["patients"] < len(PATIENTS) / 2
    assert report["scores"][score] > 0.8
    caveats = Bundle.open(tmp_path / "ours").manifest.provenance.caveats
    assert ("no_generator" in caveats) == (task != "surgery")
    refusal = scopewise("analyze", task, videos["surgery"], "--model", tmp_path / "ours").refusal
    assert "can't read pictures" in refusal
    with pytest.raises(InputError, match="can't read pictures, so it can't be served"):
        ModelRegistry([tmp_path / "ours"], Runtime("cpu")).warm_up()


@pytest.mark.parametrize(
    ("table", "cause"),
    [("components", "needs pictures for the generator"), ("backbones", "no backbone to choose")],
)
def test_a_table_that_needs_pictures_is_refused(table, cause, scopewise, tmp_path):
    colonoscopy(tmp_path)

    assert cause in scopewise("ablate", "colonoscopy", ".", "--table", table, "--out", "t").refusal


def test_a_model_for_pictures_refuses_features(scopewise, tmp_path):
    mammography(tmp_path)

    assert "reads pictures, and not" in scopewise("evaluate", "mammography-phantom", ".").refusal
