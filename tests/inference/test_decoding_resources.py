"""An analysis lends its runtime's threads and device to the decoder."""

import threading
from types import SimpleNamespace

import pytest

import scopewise
from scopewise_inference.reader import decoding_resources
from scopewise_inference.runtime.profiling import Profile
from scopewise_inference.runtime.providers import CPU, CUDA, TENSORRT
from scopewise_inference.runtime.threads import ThreadBudget
from scopewise_media.recording import open_recording
from tests.media.recordings import write_video


@pytest.mark.parametrize("provider", [CPU, CUDA, TENSORRT])
def test_nvdec_is_chosen_when_the_models_run_on_a_gpu(provider):
    runtime = SimpleNamespace(provider=provider, threads=ThreadBudget(1))
    assert decoding_resources(runtime).use_nvdec == (provider != CPU)


def test_pieces_give_way_before_each_job_on_the_budget_s_threads(tmp_path):
    recording = open_recording([write_video(tmp_path / "a.mp4", ticks=range(200))])
    runtime = SimpleNamespace(provider=CPU, threads=ThreadBudget(2))
    recording.decode_with(decoding_resources(runtime))
    names = []

    with Profile(lambda: names.append(threading.current_thread().name)).watching():
        assert len([*recording.frames(1)]) == 8

    assert len(names) > 15
    assert all(name.startswith("recording") for name in names)


def test_a_result_names_its_decoder(tmp_path):
    result = scopewise.load("surgery-phantom", "cpu").analyze(write_video(tmp_path / "a.mp4"))
    assert result.input.decoder == "software"
