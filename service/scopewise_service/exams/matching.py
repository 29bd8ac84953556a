"""Says which exams a search matches: by the index, and by an exam that has been read."""

from datetime import UTC, date, datetime, time, timedelta

from scopewise_schemas.exams import Exam
from scopewise_schemas.patients import Patient
from scopewise_schemas.search import ExamSearch
from scopewise_service.exams.index import UNREADABLE, ExamIndex, task_list
from scopewise_service.exams.patients import is_same, known_by, words_of
from scopewise_service.ids import first_id_at


def candidates(index: ExamIndex, search: ExamSearch) -> set[str]:
    """Apply every filter but the status and the verdict, which change as an exam is worked on."""
    narrowed = [index.having(name, value) for name, value in _exact(search).items()]
    if search.text:
        narrowed.append(_found_by_text(index, search.text))
    if search.task:
        narrowed.append(index.listed(task_list(search.task)))
    found = set.intersection(*narrowed or [index.every_exam() | index.listed(UNREADABLE)])
    if search.since or search.until:
        low, high = _id_range(search)
        return {one for one in found if low <= one < high}
    return found


def fits(exam: Exam, search: ExamSearch) -> bool:
    """Check a candidate against every filter but the dates, which its id has settled."""
    if text := search.text:
        is_named = (words := words_of(text)) and known_by(exam.patient_name or "") >= set(words)
        numbers = (exam.patient_id, exam.accession)
        if not (
            is_named or any(is_same(one, given) for one in numbers for given in _spellings(text))
        ):
            return False
    return (
        all(is_same(getattr(exam, name), value) for name, value in _exact(search).items())
        and search.task in (None, exam.task)
        and search.status in (None, exam.status)
        and search.verdict in (None, exam.verdict or "none")
    )


def _exact(search: ExamSearch) -> dict[str, object]:
    return {name: value for name in Patient.model_fields if (value := getattr(search, name))}


def _spellings(text: str) -> set[str]:
    return {text, text.upper(), text.lower()}


def _found_by_text(index: ExamIndex, text: str) -> set[str]:
    numbered = (
        index.having(name, spelling)
        for name in ("patient_id", "accession")
        for spelling in _spellings(text)
    )
    return index.named(text).union(*numbered)


def _id_range(search: ExamSearch) -> tuple[str, str]:
    def bound(when: date, days_on: int) -> str:
        if isinstance(when, datetime):
            return first_id_at(when)
        return first_id_at(
            datetime.combine(min(when, date(4000, 1, 1)), time(), UTC) + timedelta(days_on)
        )

    low = bound(search.since, 0) if search.since else ""
    return low, bound(search.until, 1) if search.until else "g"
