"""Stands for an archive and a webhook's receiver, and counts what reaches them more than once."""

import io
from collections import Counter
from typing import NamedTuple

from pydicom import dcmread

from benchmarks.drill.receiver import Answer, Post, Receiver


class Message(NamedTuple):
    kind: str
    subject: str
    """This is a webhook's exam, or a report's accession number."""
    content: tuple[object, ...]
    """This is a webhook's type, or a report's version and patient name."""
    id: str


class Destinations(Receiver):
    """A repeat has the id of the first message, and a receiver drops it. A double has another."""

    def __init__(self) -> None:
        super().__init__()
        self.is_archive_down = False
        self.refusals = 0
        self.taken: Counter[Message] = Counter()
        self.answers |= {"/webhook": self._take, "/archive/studies": self._take}

    @property
    def repeats(self) -> int:
        return self.taken.total() - len(self.taken)

    @property
    def doubles(self) -> int:
        return len(self.taken) - len({message[:-1] for message in self.taken})

    def contents(self, subject: str) -> list[tuple[object, ...]]:
        return sorted({message.content for message in self.taken if message.subject == subject})

    def _take(self, post: Post) -> Answer:
        self.posts.clear()  # The reports' pictures would take gigabytes.
        if len(post.body) < int(post.headers["content-length"]):
            return Answer(400)
        if post.path == "/webhook":
            told, message_id = post.json(), post.headers["webhook-id"]
            message = Message("webhook", told["data"]["exam_id"], (told["type"],), message_id)
        elif self.is_archive_down or not self.refusals:  # The shortest drill has a retry too.
            self.refusals += 1
            return Answer(503)
        else:
            message = _report_in(post)
        self.taken.update([message])
        return Answer()


def _report_in(post: Post) -> Message:
    boundary = post.body.lstrip().partition(b"\r\n")[0]
    files = (part.partition(b"\r\n\r\n")[2] for part in post.body.split(boundary)[1:-1])
    instances = (dcmread(io.BytesIO(file[:-2]), stop_before_pixels=True) for file in files)
    (report,) = (instance for instance in instances if instance.Modality == "SR")
    content = (int(report.InstanceNumber), str(report.PatientName))
    return Message("archive", report.AccessionNumber, content, report.SOPInstanceUID)
