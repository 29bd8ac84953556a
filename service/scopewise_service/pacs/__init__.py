"""Takes DICOM instances from a PACS, and makes exams of them."""

from scopewise_service.exams.intake import ExamIntake
from scopewise_service.exams.scheduling import ExamQueue
from scopewise_service.logs import AuditLog
from scopewise_service.metrics import Metrics
from scopewise_service.settings import Settings
from scopewise_service.storage.files import Files
from scopewise_service.storage.scratch import Scratch


class Inbox:
    def __init__(
        self,
        settings: Settings,
        files: Files,
        scratch: Scratch,
        intake: ExamIntake,
        queue: ExamQueue,
        audit: AuditLog,
        metrics: Metrics,
    ) -> None:
        pass

    def erase_patient(self, owner: str, patient_id: str) -> int:
        return 0

    async def run(self) -> None:
        pass
