"""Recognises a passing shortage of descriptors, memory or threads, whoever reports it."""

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack

_NO_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)
_SPARE_DESCRIPTORS = 8
"""An exam holds fewer than this at once, and has given them back when its error is seen."""
_NO_MEMORY = ("bad_alloc", "Failed to allocate", "Insufficient memory", "failed to map segment")
"""ONNX Runtime, OpenCV and the loader of libraries have no type or number for it."""
_NO_THREAD = "can't start new thread"


def is_shortage(error: BaseException) -> bool:
    """Tell whether the machine may be to blame. Decoders report a shortage as a bad file."""
    return is_out_of_memory(error) or any(map(_lacks_handle, _chain(error))) or _is_short_now()


def is_out_of_memory(error: BaseException) -> bool:
    return any(
        isinstance(one, MemoryError)
        or getattr(one, "errno", None) == errno.ENOMEM
        or (_is_foreign(one) and any(words in str(one) for words in _NO_MEMORY))
        for one in _chain(error)
    )


def _lacks_handle(error: BaseException) -> bool:
    # FFmpeg gives EAGAIN when it can't start a thread.
    return getattr(error, "errno", None) in (*_NO_DESCRIPTORS, errno.EAGAIN) or (
        _is_foreign(error)
        and any(words in str(error) for words in (_NO_THREAD, *map(os.strerror, _NO_DESCRIPTORS)))
    )


def _is_foreign(error: BaseException) -> bool:
    """Tell a runtime's error from a parser's, which may quote the recording."""
    return isinstance(error, RuntimeError | ImportError) or type(error).__module__.startswith(
        ("onnxruntime", "cv2")
    )


def _is_short_now() -> bool:
    with ExitStack() as opened:
        try:
            for _ in range(_SPARE_DESCRIPTORS):
                opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        except OSError as error:
            return error.errno in _NO_DESCRIPTORS
    return False


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and all that led to it, also where `from None` hides them."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
