"""Defines the settings that say which models run, and on what."""

from pathlib import Path

from pydantic import PositiveInt

from scopewise_inference.runtime import Device, Precision, Runtime
from scopewise_service.settings.base import SettingsGroup


class ModelSettings(SettingsGroup):
    models: Path | None = None
    device: Device = "auto"
    precision: Precision = "auto"
    threads: PositiveInt | None = None
    cache: Path | None = None

    def runtime(self) -> Runtime:
        return Runtime(self.device, self.cache, self.precision, self.threads)
