"""Calls scopewise servers. Whatever goes wrong raises `InputError`, with the cause."""

from scopewise.client.live import LiveStream
from scopewise.client.rest import DEFAULT_SERVER, Client
from scopewise.client.servers import RefusedError
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import Options
from scopewise_schemas.reports import ReportFormat
from scopewise_schemas.streams import StreamQuery

__all__ = [
    "DEFAULT_SERVER",
    "Client",
    "InputError",
    "LiveStream",
    "Options",
    "RefusedError",
    "ReportFormat",
    "StreamQuery",
    "Task",
]
