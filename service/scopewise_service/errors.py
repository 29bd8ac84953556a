"""The refusals that are particular to a server."""

import errno

from scopewise_schemas.errors import InputError


class NotFoundError(InputError):
    pass


class ConflictError(InputError):
    """The exam is in no state for what was asked."""


class BusyError(InputError):
    """The same request may succeed later, or on another server."""


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def storage_trouble(error: OSError) -> str:
    if is_disk_full(error):
        return "The server's disk is full. Delete exams, or give it more room."
    return "The server can't use its storage just now. Try again later."
