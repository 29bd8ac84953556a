"""Short exams get past long ones, and workspaces take turns."""

import asyncio
import io
import json
from contextlib import asynccontextmanager, closing, suppress
from datetime import UTC, datetime

import av
import pytest
from PIL import Image

from scopewise_schemas.options import Options
from scopewise_service.exams import worker as worker_module
from scopewise_service.exams.records import Attempt, ExamRecord
from scopewise_service.exams.recovery import RetryPolicy
from scopewise_service.exams.scheduling import ExamQueue
from scopewise_service.exams.store import ExamStore
from scopewise_service.ids import Ref, new_id
from scopewise_service.queue import JobQueue
from scopewise_service.settings import Settings
from scopewise_service.storage import open_storage
from tests.service.harness import ENDLESS, eventually, frame, serving

SHORT, LONG = 1, 10**4


def black_still():
    """With costly options it counts as long, but there is nothing in it to analyse."""
    Image.new("RGB", (320, 240)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


class Clinic:
    """Runs the real queue and store, with a worker that notes the order and ends each exam."""

    def __init__(self, folder):
        self.settings = Settings(data=folder)
        self.files, self.scratch = open_storage(self.settings)
        self.store, self.order, self.stuck, self.reads = ExamStore(self.files), [], set(), 0

    def add(self, owner, work):
        ref = Ref(new_id(), owner)
        record = ExamRecord(
            format=1,
            task="surgery",
            model=str(work),
            options=Options(),
            created_at=datetime.now(UTC),
        )
        self.files.write_unsynced(
            f"exams/{owner}/{ref.id}/exam.json", record.model_dump_json().encode()
        )
        self.files.touch(f"pending/{ref}", synced=False)
        return ref

    def expected_work(self, record):
        self.reads += 1
        return float(record.model)

    def run(self, ref, _):
        if ref not in self.stuck:
            self.order.append(ref)
            self.files.remove(f"pending/{ref}")

    @asynccontextmanager
    async def working(self):
        queue = ExamQueue(self.settings, self.store, self)
        async with queue.open():
            await queue.refill(self.store.pending())
            work = asyncio.create_task(queue.work())
            yield
            work.cancel()
            with suppress(asyncio.CancelledError):
                await work

    def work_until(self, *refs):
        async def work():
            async with self.working():
                await asyncio.to_thread(eventually, lambda: set(refs) <= set(self.order))

        asyncio.run(work())


@pytest.fixture
def clinic(tmp_path):
    clinic = Clinic(tmp_path)
    with closing(clinic.scratch):
        yield clinic


@pytest.mark.parametrize("work", [SHORT, LONG])
def test_workspaces_take_turns_and_each_keeps_its_order(clinic, work):
    many = [clinic.add("busy", work) for _ in range(400)]
    few = [clinic.add("quiet", work) for _ in range(3)]

    clinic.work_until(*few, many[3])

    assert set(clinic.order[:6]) == {*few, *many[:3]}
    assert [ref for ref in clinic.order if ref.owner == "busy"][:4] == many[:4]
    assert clinic.reads == 403


def test_exams_that_cannot_run_keep_nobody_behind_them(clinic):
    *stuck, last = (clinic.add("one", LONG) for _ in range(4))
    clinic.stuck.update(stuck)

    clinic.work_until(last)

    assert clinic.order == [last]


def test_an_entry_of_the_released_queue_still_runs(clinic, cluster):
    clinic.settings = Settings(data=clinic.settings.data, redis_url=cluster.redis().url)
    ref = clinic.add("one", SHORT)

    async def nothing(ref): ...

    async def work():
        released = JobQueue(clinic.settings, "scopewise", "exam", nothing)
        queue = ExamQueue(clinic.settings, clinic.store, clinic)
        async with released.open(), queue.open():
            await released.offer([ref])
            working = asyncio.create_task(queue.work())
            await asyncio.to_thread(eventually, lambda: clinic.order)
            working.cancel()
            await asyncio.wait([working])

    asyncio.run(work())
    assert clinic.order == [ref]


def test_two_exams_that_died_together_are_not_run_together_again(clinic):
    policy, died_twice = RetryPolicy(clinic.settings, clinic.store), Attempt(number=2)
    one, other = Ref(new_id(), "a"), Ref(new_id(), "a")

    with policy.turn(one, died_twice) as first, policy.turn(other, died_twice) as second:
        assert (first, second) == (True, False)
    with policy.turn(other, died_twice) as later:
        assert later


def without_length(video):
    with (
        av.open(video) as source,
        av.open(file := io.BytesIO(), "w", "matroska", {"live": "1"}) as out,
    ):
        stream = out.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.dts is not None:
                packet.stream = stream
                out.mux(packet)
    return file.getvalue()


def test_short_exams_pass_a_long_one_and_a_video_of_unknown_length_waits(own_api, videos):
    api = own_api
    long = api.upload("surgery", videos["surgery"], options=ENDLESS).json()
    api.reaches(long["id"], "running")
    unknown = api.upload("surgery", without_length(videos["surgery"])).json()

    short = [api.upload("surgery", file, wait=60).json() for file in (frame(0), videos["surgery"])]

    assert [exam["status"] for exam in short] == ["done", "done"]
    assert api.get(f"/v1/exams/{long['id']}").json()["status"] == "running"
    assert api.get(f"/v1/exams/{unknown['id']}").json()["status"] == "queued"
    api.delete(f"/v1/exams/{long['id']}")
    api.reaches(unknown["id"], "done")


def test_a_video_that_understates_its_length_moves_to_the_long_queue(
    tmp_path, videos, monkeypatch, caplog
):
    monkeypatch.setattr(worker_module.ExamWorker, "expected_work", lambda *_: 1)
    caplog.set_level("INFO", "scopewise_service")
    with serving(tmp_path) as api:
        liar = api.upload("surgery", videos["surgery"], options={"steps": 300}).json()

        assert api.upload("surgery", frame(0), wait=60).json()["status"] == "done"
        assert "longer than its header says" in caplog.text
        api.reaches(liar["id"], "running")
        assert json.loads((api.folder_of(liar) / "attempt.json").read_text())["number"] == 1


def test_a_damaged_file_of_a_pending_exam_harms_no_other_and_is_not_tried_for_ever(
    tmp_path, videos
):
    with serving(tmp_path) as api:
        blocker = api.upload("surgery", videos["surgery"], options=ENDLESS).json()
        api.reaches(blocker["id"], "running")
        exams = [api.upload("surgery", black_still(), options=ENDLESS).json() for _ in range(5)]
    (api.folder_of(blocker) / "exam.json").write_text("{")
    damage = {"exam.json": "[]", "outcome.json": "{}", "attempt.json": '{"numb'}
    for exam, (name, content) in zip(exams, damage.items(), strict=False):
        (api.folder_of(exam) / name).write_text(content)

    with serving(tmp_path) as api:
        eventually(lambda: not list((tmp_path / "pending").iterdir()))
        statuses = [api.get(f"/v1/exams/{exam['id']}").json()["status"] for exam in exams]

    assert statuses == [404, "failed", "done", "done", "done"]


def test_a_heartbeat_from_the_future_is_no_lease(clinic):
    settings = Settings(data=clinic.settings.data, redis_url="redis://127.0.0.1")

    assert not RetryPolicy(settings, clinic.store).is_leased(Attempt(running=True, alive_at=1e18))
