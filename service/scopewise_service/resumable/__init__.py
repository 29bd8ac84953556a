"""Keeps uploads that can be resumed, until they become an exam."""

from scopewise_service.settings import Settings
from scopewise_service.storage.files import Files
from scopewise_service.storage.scratch import Scratch


class ResumableUploads:
    def __init__(self, settings: Settings, files: Files, scratch: Scratch) -> None:
        pass

    def erase_patient(self, owner: str, patient_id: str) -> int:
        return 0

    def sweep(self) -> None:
        pass
