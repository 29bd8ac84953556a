"""Defines the settings that say which models run, and on what."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import PositiveInt

from scopewise_inference.runtime import Device, Precision, Runtime
from scopewise_service.settings.base import CommaSeparated, SettingsGroup


class ModelSettings(SettingsGroup):
    models: Path | None = None
    only_models: CommaSeparated[str] = ()
    device: Device = "auto"
    precision: Precision = "auto"
    threads: PositiveInt | None = None
    cache: Path | None = None

    def model_folders(self, shipped: Sequence[Path]) -> list[Path]:
        return [*shipped, self.models] if self.models else list(shipped)

    def runtime(self) -> Runtime:
        return Runtime(self.device, self.cache, self.precision, self.threads)
