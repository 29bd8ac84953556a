"""Defines the errors whose message is written for the user."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError


class InputError(Exception):
    """Something the user gave can't be used. The message is one line that names the cause."""

    code = "invalid_input"

    def __init__(self, *args: object, code: str | None = None) -> None:
        super().__init__(*args)
        self.code = code or self.code


class LimitError(InputError):
    """The input is past a stated limit."""

    code = "past_limit"


def explain(error: ValidationError) -> str:
    """Put a validation error on one line, without echoing the rejected values."""
    return "; ".join(
        ": ".join(filter(None, (".".join(map(str, fault["loc"])), fault["msg"])))
        for fault in error.errors()
    )


@contextmanager
def noting(faults: list[str]) -> Iterator[None]:
    """Add an `InputError`'s message to the list, and go on after the block."""
    try:
        yield
    except InputError as error:
        faults.append(str(error))
