"""Defines the settings of streams and connections."""

from pydantic import PositiveFloat, PositiveInt

from scopewise_service.settings.base import SettingsGroup


class ConnectionSettings(SettingsGroup):
    max_streams: PositiveInt | None = None
    snapshot_every_s: PositiveInt = 10
    resume_within_s: PositiveFloat = 3600
    idle_s: PositiveFloat = 120
    header_timeout_s: PositiveFloat = 10
