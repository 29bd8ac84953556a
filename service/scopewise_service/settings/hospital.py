"""Defines the settings of the hospital's other systems: PACS, FHIR and webhooks."""

from scopewise_service.settings.base import SettingsGroup


class HospitalSettings(SettingsGroup):
    pass
