"""Where the parts of an exam lie in storage.

    exams/OWNER/ID/exam.json       the record
    exams/OWNER/ID/uploads/NAME/   the files, until the retention period ends
    exams/OWNER/ID/attempt.json    progress
    exams/OWNER/ID/answers/NAME/   the result and its pictures
    exams/OWNER/ID/previews/NAME/  that answer's small frames, for as long as the files
    exams/OWNER/ID/outcome.json    which answer counts
    exams/OWNER/ID/reviews/NAME    the clinicians' reviews, in order
    keys/OWNER/HASH                the id that an Idempotency-Key leads to

Markers, each named ID.OWNER, say what is left to do if a process dies:

    pending/    it has to be analysed
    retained/   its upload has yet to be erased
    arriving/   it is being stored, until the time that the marker holds
    erasing/    it is being erased
"""

from scopewise_service.ids import Ref


def key_of(ref: Ref, name: str = "") -> str:
    return f"exams/{ref.owner}/{ref.id}/{name}".rstrip("/")
