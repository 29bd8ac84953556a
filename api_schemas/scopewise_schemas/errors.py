"""Defines the errors whose message is written for the user."""

from collections.abc import Iterator, Sequence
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


_MOST_FAULTS, _LONGEST_FAULT = 10, 300


def explain(error: ValidationError) -> str:
    """Put a validation error on one line, without echoing the rejected values."""
    return in_short(
        [
            ": ".join(filter(None, (".".join(map(str, fault["loc"])), fault["msg"])))
            for fault in error.errors(include_url=False, include_input=False)
        ]
    )


def in_short(faults: Sequence[str]) -> str:
    """Join the first few faults, and count the others."""
    more = [f"and {len(faults) - _MOST_FAULTS:,} more"] if faults[_MOST_FAULTS:] else []
    return "; ".join([*(fault[:_LONGEST_FAULT] for fault in faults[:_MOST_FAULTS]), *more])


@contextmanager
def noting(faults: list[str]) -> Iterator[None]:
    """Add an `InputError`'s message to the list, and go on after the block."""
    try:
        yield
    except InputError as error:
        faults.append(str(error))
