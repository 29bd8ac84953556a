"""Makes exams of a study's waiting instances.

A group's exams have the idempotency keys GROUP/0, GROUP/1 and so on. So they are made once, they
say which instances came before, and nothing of the study outlasts them.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from fastapi.concurrency import contextmanager_in_threadpool

from scopewise_schemas.errors import InputError
from scopewise_service.errors import BusyError, ConflictError, DamagedError, NotFoundError
from scopewise_service.exams.erasing import RetentionSweeper
from scopewise_service.exams.intake import ExamIntake
from scopewise_service.exams.patients import stated_in
from scopewise_service.exams.records import ExamRecord, fingerprint_of, read_study
from scopewise_service.exams.scheduling import ExamQueue
from scopewise_service.exams.store import ExamStore, longest_arrival_s, stored_key
from scopewise_service.exams.uploads import UploadForm
from scopewise_service.ids import Ref
from scopewise_service.logs import AuditLog
from scopewise_service.pacs.failures import add_unchecked
from scopewise_service.pacs.instances import Instance, read_instance
from scopewise_service.pacs.waiting import Arrival, WaitingInstances
from scopewise_service.storage.files import Files
from scopewise_service.storage.scratch import Scratch

_LONGEST_GAP = 8
"""Erased exams leave gaps among a group's keys. After this many in a row, no more are sought."""

Group = dict[Arrival, Instance]


class _Earlier(NamedTuple):
    ref: Ref
    record: ExamRecord
    has_failed: bool


class ExamAssembler:
    def __init__(
        self,
        waiting: WaitingInstances,
        files: Files,
        store: ExamStore,
        scratch: Scratch,
        intake: ExamIntake,
        queue: ExamQueue,
        audit: AuditLog,
    ) -> None:
        self._waiting, self._scratch, self._intake = waiting, scratch, intake
        self._queue, self._audit = queue, audit
        self._store, self._sweeper = store, RetentionSweeper(files)

    async def assemble(self, arrivals: Sequence[Arrival]) -> None:
        """Make the exams of one study. A group that fails holds up no other."""
        failures = []
        for group in await asyncio.to_thread(self._groups, arrivals):
            try:
                while group:
                    async with contextmanager_in_threadpool(self._scratch.folder()) as folder:
                        await self._make_exam(group, folder)
            except Exception as error:
                failures.append(error)
        if failures:
            raise failures[0]

    def _groups(self, arrivals: Sequence[Arrival]) -> list[Group]:
        """Sort the instances, the last copy of each. While one is being stored, all wait."""
        stored: dict[tuple[str, str], tuple[Arrival, Instance]] = {}
        for arrival in reversed(arrivals):
            instance = self._waiting.instance(arrival)
            if not (instance and instance.task) or (instance.group, instance.uid) in stored:
                self._waiting.remove(arrival)
            elif self._waiting.has_file(arrival):
                stored[instance.group, instance.uid] = arrival, instance
            elif arrival.ref.age_s > longest_arrival_s(instance.size):
                self._waiting.remove(arrival)
            else:
                return []
        groups: defaultdict[str, Group] = defaultdict(dict)
        for arrival, instance in sorted(stored.values(), key=lambda pair: pair[1].order):
            groups[instance.group][arrival] = instance
        return list(groups.values())

    async def _make_exam(self, group: Group, folder: Path) -> None:
        """Make the group's next exam, and take its instances out of the group."""
        arrival, first = next(iter(group.items()))
        owner, rule, draft = arrival.ref.owner, first.rule, folder / "draft"
        assert rule
        assert rule.task
        earlier, key = await asyncio.to_thread(self._earlier_exams, owner, first.group)
        if not (new := await asyncio.to_thread(self._choose, group, earlier)):
            return
        paths, typed = await asyncio.to_thread(self._gather, new, earlier, draft)
        if not await asyncio.to_thread(_has_failed_before, paths, earlier):
            form = UploadForm.model_construct(
                task=rule.task, model=rule.model, options=rule.options, file=paths, **typed
            )
            try:
                ref = await self._intake.admit_files(form, draft, owner, key)
            except (BusyError, ConflictError, NotFoundError):
                raise  # The files are not at fault.
            except InputError:
                ref = await asyncio.to_thread(add_unchecked, self._store, form, draft, owner, key)
            self._audit.record("create", None, ref)
            await asyncio.to_thread(self._erase_if_asked_meanwhile, ref, new)
            await self._queue.offer([ref])
        await asyncio.to_thread(self._remove, group, list(new))

    def _earlier_exams(self, owner: str, group: str) -> tuple[list[_Earlier], str]:
        """Return the group's exams, the oldest first, and the key for its next one."""
        exams, following = [], 0
        for number in count():
            if number >= following + _LONGEST_GAP:
                break
            if self._store.knows(owner, key := stored_key(f"stow/{group}/{number}")):
                ref = self._store.reserve(owner, key)
                following = number + 1 if self._store.exists(ref) else following
                with suppress(NotFoundError):
                    outcome = self._store.outcome(ref, record := self._store.record(ref))
                    has_failed = bool(outcome and not outcome.answer) or not record.facts
                    exams.append(_Earlier(ref, record, has_failed))
        return exams, f"stow/{group}/{following}"

    def _choose(self, group: Group, earlier: Sequence[_Earlier]) -> Group:
        """Drop repeats, and the FOR PROCESSING twins of other files. Choose one for each slot."""
        studies = [one.record.study for one in earlier if not one.has_failed]
        known = {uids["SOPInstanceUID"] for study in studies if study for uids in study.instances}
        has_twins = bool(known) or not all(one.is_raw for one in group.values())
        needless = [a for a, one in group.items() if one.uid in known or (one.is_raw and has_twins)]
        self._remove(group, needless)
        first_of_slot = {one.slot: arrival for arrival, one in reversed(group.items())}
        return {arrival: group[arrival] for arrival in first_of_slot.values()}

    def _gather(
        self, new: Group, earlier: Sequence[_Earlier], draft: Path
    ) -> tuple[list[Path], dict[str, Any]]:
        """Link the new files into a draft, in order, with the last exam's for the other slots.

        What was typed for that exam goes with its files, so that erasing its patient finds them.
        """
        pool, by_slot = draft.parent / "pool", dict[str, tuple[Instance, Path]]()
        pool.mkdir()
        last = next((one for one in reversed(earlier) if not one.has_failed), None)
        if last and self._store.link_upload(last.ref, last.record, pool):
            read = ((read_instance(path, ()), path) for path in pool.iterdir())
            by_slot = {instance.slot: (instance, path) for instance, path in read if instance}
        for arrival, instance in new.items():
            self._waiting.link(arrival, path := pool / arrival.ref.id)
            by_slot[instance.slot] = instance, path
        draft.mkdir()
        ordered = enumerate(sorted(by_slot.values(), key=lambda pair: pair[0].order))
        paths = [path.rename(draft / f"{position:06d}") for position, (_, path) in ordered]
        return paths, self._typed_for(last, paths) if last and len(paths) > len(new) else {}

    def _typed_for(self, exam: _Earlier, paths: Sequence[Path]) -> dict[str, Any]:
        """Return the fields of an exam's patient on which these files are silent."""
        stated = stated_in(read_study(paths)).patient_fields
        with suppress(DamagedError):
            known = self._store.patient(exam.ref, exam.record).patient_fields
            return {name: value for name, value in known.items() if name not in stated}
        return {}

    def _erase_if_asked_meanwhile(self, ref: Ref, new: Group) -> None:
        if any(map(self._waiting.is_erased, new)):
            self._audit.record("erase", None, ref)
            self._sweeper.erase(ref)

    def _remove(self, group: Group, arrivals: Sequence[Arrival]) -> None:
        for arrival in arrivals:
            self._waiting.remove(arrival)
            del group[arrival]


def _has_failed_before(paths: Sequence[Path], earlier: Sequence[_Earlier]) -> bool:
    """Tell by content, since a file that was damaged may come again whole, with the same UID."""
    records = [one.record for one in earlier if one.has_failed]
    failed = {one.facts.fingerprint if one.facts else one.fingerprint for one in records}
    return bool(failed) and fingerprint_of(paths) in failed
