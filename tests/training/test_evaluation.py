"""The phantom bundles, run as they are served."""

import json
import shutil
import weakref
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from scopewise import SHIPPED_BUNDLES
from scopewise_inference.registry import open_analyser
from scopewise_inference.runtime import Runtime
from scopewise_media.phantoms import ColposcopyPhantom, write_video
from scopewise_media.recording import open_recording
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import Options
from scopewise_training.data.cases import Annotation, Case, SampledVideo
from scopewise_training.evaluation import observe, summarise, unseen_cases
from scopewise_training.metrics.observations import Observations
from scopewise_training.metrics.page import render_page
from scopewise_training.sources import open_dataset
from scopewise_training.tasks.colonoscopy.scores import BenchmarkSnippet, cut

SEED = 2_000_002
FROZEN_BUNDLE = Path(__file__).parents[1] / "bundles" / "colonoscopy-frozen"
BLACK = np.zeros((240, 320, 3), np.uint8)


@cache
def analyser(task):
    return open_analyser(SHIPPED_BUNDLES / f"{task}-phantom", Runtime("cpu"))


def phantom(task, seed=SEED):
    fps, seeds = analyser(task).manifest.fps, range(seed, seed + 1)
    return open_dataset(Task(task), "phantom", fps, phantom_seeds=seeds).cases[0]


def test_an_operation_with_a_black_frame_and_an_unlabelled_one():
    case = phantom("surgery")
    annotations = case.annotations[:10]
    annotations[0], annotations[4] = (
        replace(annotations[0], phase=""),
        replace(annotations[4], load=lambda: BLACK),
    )
    seen = observe(analyser("surgery"), [replace(case, annotations=annotations)], "phantom")
    assert Observations.model_validate_json(seen.model_dump_json()) == seen
    assert case.patient not in seen.model_dump_json()
    scores = summarise(seen).scores
    assert (scores["frames"], scores["accuracy"], scores["video_accuracy"]) == (9, 1, 0.8889)


def test_phases_that_the_model_lacks_are_named():
    with pytest.raises(InputError, match=r"model lacks: Rhexis\. The model knows Preparation"):
        observe(analyser("surgery"), [Case("a", "a", [Annotation(0, phase="Rhexis")])], "sheet")


def test_a_video_is_scored_as_its_upload_is_answered(tmp_path):
    truth, model = ColposcopyPhantom(SEED), analyser("colposcopy")
    write_video(truth, tmp_path / "exam.mp4", fps=1)
    times_s = {stage: sum(steady) / 2 for stage, steady in truth.stages.items()}
    video, hours = (
        SampledVideo(tmp_path / "exam.mp4", model.manifest.fps),
        frozenset(truth.biopsy_hours),
    )
    case = Case("a", "a", [], video=video, hours=hours, stage_times_s=times_s)
    (exam,) = observe(model, [case], "sheet").items
    served = model.analyse(open_recording([video.path]), Options(stage_times_s=times_s)).result
    assert exam.hours.probabilities == [hour.probability for hour in served.hours]
    assert set(exam.biopsy_hours) == hours


def test_stills_with_hours_are_one_exam():
    hours = frozenset(ColposcopyPhantom(SEED).biopsy_hours)
    case = replace(phantom("colposcopy"), hours=hours)
    found = summarise(observe(analyser("colposcopy"), [case], "sheet"))
    assert (found.scores["exams"], found.scores["biopsy_recall_at_1"]) == (1, 1)
    assert "Sets of hours" in render_page(found)


def test_the_benchmark_spreads_a_snippets_score_over_its_stretch():
    case = phantom("colonoscopy")
    case = replace(case, annotations=case.annotations[:64])
    seen = observe(analyser("colonoscopy"), [case], "phantom", benchmark=True)
    scores = seen.items[0].scores
    assert scores[::2] == scores[1::2]
    assert len(set(scores)) > 2
    found = summarise(seen)
    assert not {"false_alarms_a_minute", "live_auc"} & found.scores.keys()
    assert "32 snippets" in render_page(found)


def test_a_colonoscopy_is_also_scored_as_a_live_stream():
    case = phantom("colonoscopy")
    polyp = next(step for step, annotation in enumerate(case.annotations) if annotation.lesion)
    case = replace(case, annotations=case.annotations[max(polyp - 6, 0) : polyp + 6])
    seen = observe(analyser("colonoscopy"), [case], "phantom")
    assert len(seen.items[0].live_scores) == len(case.annotations)
    assert summarise(seen).scores["live_auc"] > 0.8


def test_snippets_of_a_short_video_overlap_or_hold_its_last_frame():
    snippets = [BenchmarkSnippet(range(0), last) for last in (2, 2, 4)]
    assert "".join(cut("abcde", snippets, clip=3)) == "abcabccde"
    assert "".join(cut("ab", [BenchmarkSnippet(range(0), 1)], clip=4)) == "abbb"


def test_a_colonoscopys_pictures_are_not_kept():
    model, case = analyser("colonoscopy"), phantom("colonoscopy")
    picture, loaded, alive = case.annotations[0].load(), [], []

    def load():
        loaded.append(weakref.ref(copy := picture.copy()))
        alive.append(sum(reference() is not None for reference in loaded))
        return copy

    annotations = [Annotation(step / 5, load) for step in range(100)]
    scores = summarise(
        observe(model, [Case("a", "a", annotations, lesion=False)], "sheet", live=False)
    ).scores
    assert scores["frames"] == 100
    assert max(alive) < 2 * model.config.window


def test_each_breast_gets_its_own_sides_answer(tmp_path):
    # Both tasks have the same graphs, and any weights will do.
    manifest = json.loads((FROZEN_BUNDLE / "manifest.json").read_text())
    manifest["config"]["task"] = "mammography"
    folder = shutil.copytree(FROZEN_BUNDLE, tmp_path / "bundle")
    (folder / "manifest.json").write_text(json.dumps(manifest))
    model, seeds = open_analyser(folder, Runtime("cpu")), range(SEED, SEED + 1)
    (case,) = open_dataset(Task.MAMMOGRAPHY, "phantom", 1, phantom_seeds=seeds).cases
    breasts = observe(model, [case], "phantom").items
    assert [breast.lesion for breast in breasts] == [
        annotation.lesion for annotation in case.annotations
    ]
    assert breasts[0].probability != breasts[1].probability
    assert (
        observe(model, [replace(case, annotations=case.annotations[::-1])], "phantom").items
        == breasts[::-1]
    )


def test_only_the_test_parts_unseen_patients_are_scored():
    manifest = analyser("surgery").manifest
    provenance = manifest.provenance.model_copy(update={"seen": ["a1"]})
    manifest = manifest.model_copy(update={"provenance": provenance})
    cases = [Case(name[0], name, []) for name in ("a1", "a2", "b1", "c1")]
    assert unseen_cases(manifest, cases) == cases[2:]
    parts = [replace(case, part="train" if case.patient == "b" else "test") for case in cases]
    assert unseen_cases(manifest, parts) == parts[3:]
    with pytest.raises(InputError, match="every patient in this data's test part"):
        unseen_cases(manifest, parts[:3])


def test_the_command_writes_a_report_and_records_the_scores(scopewise):
    shutil.copytree(SHIPPED_BUNDLES / "common", "common")
    shutil.copytree(SHIPPED_BUNDLES / "colposcopy-phantom", "bundle")
    arguments = "evaluate", "bundle", "phantom", "--phantoms", 2
    scores = scopewise(*arguments, "--out", "out", "--record").json["scores"]
    assert (scores["patients"], scores["pictures"]) == (2, 4)
    assert scores["hour_auc"] > 0.95
    for file in ("out/scores.json", "bundle/manifest.json"):
        assert json.loads(Path(file).read_bytes())["scores"] == scores
    assert "no benchmark protocol" in scopewise(*arguments, "--benchmark").refusal
    assert "not mirrored" in scopewise(*arguments, "--options", '{"mirrored": true}').refusal
    assert "as served" in scopewise(*arguments, "--record", "--options", '{"seed": 1}').refusal
