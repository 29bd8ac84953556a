"""Plays the clinic in the kill drill: what is done with each exam, and what must come of it."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from benchmarks.drill.cluster import eventually
from benchmarks.drill.destinations import Destinations
from scopewise.client import Client, InputError, RefusedError
from scopewise.client.servers import Servers, Transport, is_passing
from scopewise_schemas.base import Task
from scopewise_schemas.exams import Exam
from scopewise_schemas.options import Options
from scopewise_schemas.reviews import ReviewList

KINDS = [(Task.SURGERY, 0), (Task.SURGERY, 1), (Task.SURGERY, 2), (Task.COLONOSCOPY, 0)]
"""Each is a task and a seed."""
PATIENCE_S = 300
_PLANS = [
    {"review"},
    {"erase_at_once"},
    {"correct", "review"},
    {"erase_patient"},
    {"correct"},
    set(),
    set(),
]


@dataclass
class Case:
    """Holds one exam or stream, of a patient of its own."""

    code: str
    """This is both the patient id and the accession number."""
    plan: set[str]
    id: str = ""

    @classmethod
    def numbered(cls, number: int) -> "Case":
        return cls(f"E{number}", _PLANS[number % len(_PLANS)])

    @property
    def is_erased(self) -> bool:
        return bool(self.plan & {"erase_at_once", "erase_patient"})

    @property
    def name(self) -> str:
        return "Corrected" if "correct" in self.plan else "Typed"

    def play(self, client: Client, urls: list[str], task: Task, seed: int, video: Path) -> None:
        self.id = client.submit(
            task,
            video,
            f"{task}-phantom",
            Options(seed=seed),
            patient_id=self.code,
            accession=self.code,
            patient_name="Typed",
        ).id
        if "erase_at_once" in self.plan:
            time.sleep(0.5)  # A worker has it by then, unless others wait.
            client.delete(self.id)
        elif self.plan:
            eventually(lambda: client.exam(self.id).status.ended, 900, 0.5)
        if "review" in self.plan:
            self._review(urls)
        if "correct" in self.plan:
            client.correct(self.id, patient_name=self.name)
        if "erase_patient" in self.plan:
            client.erase_patient(self.code)

    def _review(self, urls: list[str]) -> None:
        """A review has no idempotency key, so it is sent again only if it was not stored."""
        path, servers = f"/v1/exams/{self.id}/reviews", Servers(urls, None)
        servers.reached = True  # They are known to be right, though both may be down.
        with closing(Transport(servers, PATIENCE_S)) as http:
            while not http.ask(ReviewList, "GET", path).reviews:
                try:
                    http.send_once("POST", path, json={"verdict": "accepted"})
                    return
                except InputError as error:
                    if not is_passing(error):
                        raise
                    time.sleep(1)

    def read(self, client: Client) -> Exam | None:
        try:
            return client.exam(self.id)
        except RefusedError as error:
            if error.status != 404:
                raise
        return None

    def is_settled(self, client: Client) -> bool:
        exam = self.read(client)
        return not exam or (
            exam.status.ended and all(one.status != "waiting" for one in exam.deliveries)
        )

    def faults(self, client: Client, destinations: Destinations) -> Iterator[str]:
        exam = self.read(client)
        found = [one.id for one in client.search(accession=self.code)]
        if found != ([] if self.is_erased else [self.id]):
            yield "not found by accession as it should be"
        if self.is_erased == bool(exam):
            yield "erased but there" if exam else "exam lost"
        if self.is_erased or not exam:
            return
        reviews, corrections = int("review" in self.plan), int("correct" in self.plan)
        if (exam.patient_name, exam.verdict) != (self.name, "accepted" if reviews else None):
            yield "review or patient lost"
        delivered = [one.kind for one in exam.deliveries if one.status == "delivered"]
        due = ["archive"] * (1 + reviews + corrections) + ["webhook"] * (1 + reviews)
        if sorted(delivered) != due or len(exam.deliveries) != len(due):
            yield "other deliveries on the exam than are due"
        if destinations.contents(self.id) != [("exam.ended",), ("exam.reviewed",)][: 1 + reviews]:
            yield "webhook lost"
        reports = destinations.contents(self.code)
        has_each = {version for version, _ in reports} == {1, 1 + reviews}
        if not (has_each and (1 + reviews, self.name) in reports):
            yield "report lost"
