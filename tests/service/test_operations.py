import json
import logging
import re
import uuid
from pathlib import Path

import numpy as np
import pytest

from scopewise_inference.bundle import Bundle
from scopewise_inference.runtime import Runtime
from scopewise_media.phantoms import ColposcopyPhantom
from scopewise_media.stills import encode_png
from scopewise_service.doctor import largest_difference
from scopewise_service.logs import LogFormatter
from tests.service.harness import SURGERY_BUNDLE, eventually, frame

BLACK = encode_png(np.zeros((288, 384, 3), np.uint8))
DOCKER = Path(__file__).parents[2] / "docker"


def test_metrics_tell_queue_decode_and_model_time_apart_and_count_frames(own_api):
    api = own_api
    api.upload("surgery", frame(0), BLACK, BLACK, wait=60)
    with api.stream(fps=1) as live:
        for file in (frame(0), BLACK, b"no picture"):
            live.ask(file)
        assert api.metric("streams") == 1

    for stage in ("queue", "decode", "model"):
        assert api.metric("exam_seconds_sum", task="surgery", stage=stage) > 0
        assert api.metric("live_frame_seconds_count", stage=stage) == 1
    for reply, count in {"phase": 1, "not_assessed": 1, "error": 1, "skipped": 0}.items():
        assert api.metric("live_frames_total", reply=reply) == count
    assert api.metric("not_assessed_frames_total", source="upload", reason="black") == 2
    assert api.metric("requests_total", route="/v1/exams", status="200") == 1
    assert eventually(
        lambda: api.metric("exams_total", status="done") and not api.metric("streams")
    )


def test_another_organ_is_flagged_in_results_and_live_replies_and_is_counted(own_api):
    def codes(answer):
        return [warning["code"] for warning in answer["warnings"]]

    own, other = frame(0), encode_png(ColposcopyPhantom(0).picture(1))
    results = [own_api.upload("surgery", file, wait=60).json()["result"] for file in (own, other)]
    with own_api.stream(fps=1) as live:
        replies = [live.ask(file) for file in (own, other, other)]

    assert ["unfamiliar_input" in codes(result) for result in results] == [False, True]
    assert [codes(reply) for reply in replies] == [[], ["unfamiliar_input"], ["unfamiliar_input"]]
    assert own_api.metric("unfamiliar_frames_total", source="upload") == 1
    assert own_api.metric("unfamiliar_frames_total", source="live") == 2


@pytest.mark.parametrize("file", ["grafana-dashboard.json", "alerts.yml"])
def test_the_dashboard_and_the_alerts_use_only_metrics_that_exist(api, file):
    used = set(re.findall(r"\bscopewise_\w+", (DOCKER / "monitoring" / file).read_text()))
    exposed = set(re.findall(r"# TYPE (\w+)", api.get("/metrics").text))

    assert len(used) > 5
    assert {name.removesuffix("_bucket") for name in used} <= exposed


def test_a_request_gets_an_id_and_keeps_only_one_that_is_a_uuid(api):
    def answered(given):
        return api.get("/v1/nothing", headers={"X-Request-ID": given}).headers["x-request-id"]

    assert answered(given := str(uuid.uuid4())) == given
    assert uuid.UUID(answered("Jane Doe"))


@pytest.mark.parametrize(
    ("logger", "message"), [("pydicom", "Jane"), ("scopewise_service.x", "Failed")]
)
def test_a_log_line_holds_neither_an_exceptions_text_nor_a_librarys(logger, message):
    with pytest.raises(ValueError, match="Jane") as raised:
        int("Jane")
    failure = (raised.type, raised.value, raised.tb)
    line = LogFormatter().format(
        logging.LogRecord(logger, logging.ERROR, "x.py", 1, message, (), failure)
    )

    assert "Jane" not in line
    assert json.loads(line)["exc_info"][0] == "ValueError"


def test_doctor_notices_a_device_whose_answers_differ():
    class Skewed(Runtime):
        def session(self, bundle, role, derive=None):
            session = super().session(bundle, role, derive)
            if derive:
                return session
            return lambda **inputs: [1.1 * output for output in session(**inputs)]

    bundle, cpu = Bundle.open(SURGERY_BUNDLE), Runtime("cpu")

    assert largest_difference(bundle, Runtime("cpu"), cpu) == 0
    assert largest_difference(bundle, Skewed("cpu"), cpu) == pytest.approx(0.1, rel=1e-3)
