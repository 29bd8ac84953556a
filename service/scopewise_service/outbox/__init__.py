"""Sends reports and webhooks to the hospital's other systems."""

from scopewise_schemas.deliveries import Delivery
from scopewise_service.exams.store import ExamStore
from scopewise_service.ids import Ref
from scopewise_service.logs import AuditLog
from scopewise_service.metrics import Metrics
from scopewise_service.reports.stored import StoredReports
from scopewise_service.settings import Settings
from scopewise_service.storage.files import Files


class Outbox:
    def __init__(
        self,
        settings: Settings,
        files: Files,
        store: ExamStore,
        reports: StoredReports,
        audit: AuditLog,
        metrics: Metrics,
    ) -> None:
        pass

    def deliveries(self, ref: Ref) -> list[Delivery]:
        return []

    def erase(self, ref: Ref) -> bool:
        return True

    async def run(self) -> None:
        pass
