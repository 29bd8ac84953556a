"""Reads the pictures of an exam's result, and its previews."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from scopewise_media.withholding import is_withheld_in
from scopewise_schemas.exams import Previews
from scopewise_service.errors import NotFoundError
from scopewise_service.exams.reader import ExamReader
from scopewise_service.exams.records import INDEX_FILE, PICTURES_FILE, PreviewIndex
from scopewise_service.ids import Ref, key_of
from scopewise_service.storage.files import Files

PNG_END = b"IEND\xaeB`\x82"


class ExamPictures:
    """Every method blocks."""

    def __init__(self, files: Files, exams: ExamReader) -> None:
        self._files, self._exams = files, exams
        # A result takes too long to parse for each picture of a scrub.
        self._is_withheld_in = lru_cache(16)(
            lambda ref: is_withheld_in(exams.parsed_result(ref, exams.record(ref)))
        )

    def image(self, ref: Ref, name: str) -> bytes:
        folder = self._folder(ref, "answers")
        if name.endswith(".png") and name in self._files.names(folder):
            with suppress(FileNotFoundError):
                if (png := self._files.read(f"{folder}/{name}")).endswith(PNG_END):
                    return png
                raise self._files.note_damage(f"{folder}/{name}")
        raise NotFoundError("The exam has no picture of that name. Its result lists them.")

    def list_previews(self, ref: Ref) -> Previews:
        index = self._files.load(f"{self._folder(ref, 'previews')}/{INDEX_FILE}", PreviewIndex)
        if not index:
            return Previews(times_s=[])
        shown = self._shown(ref, index)
        crops = [index.crops[place] for place in shown] if index.crops else []
        return Previews(times_s=[index.times_s[place] for place in shown], crops=crops)

    def preview(self, ref: Ref, number: int) -> bytes:
        folder = self._folder(ref, "previews") + "/"
        index = self._files.load(folder + INDEX_FILE, PreviewIndex)
        if index and 0 <= number < len(shown := self._shown(ref, index)):
            start, end = index.offsets[shown[number] : shown[number] + 2]
            with suppress(FileNotFoundError):
                if len(jpeg := self._files.read_part(folder + PICTURES_FILE, start, end)) == (
                    end - start
                ):
                    return jpeg
                raise self._files.note_damage(folder + PICTURES_FILE)
        raise NotFoundError("The exam has no preview of that number.")

    def _shown(self, ref: Ref, index: PreviewIndex) -> Sequence[int]:
        """Return the places of an index's pictures that are not withheld."""
        if index.screened:
            return range(len(index.times_s))
        is_withheld = self._is_withheld_in(ref)
        return [place for place, time_s in enumerate(index.times_s) if not is_withheld(time_s)]

    def _folder(self, ref: Ref, kind: str) -> str:
        outcome = self._exams.outcome(ref, self._exams.record(ref))
        return key_of(ref, f"{kind}/{outcome and outcome.answer}")
