"""What is noted about an upload's files as they come in."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from scopewise_media.recording import Recording
from scopewise_service.exams.records import UploadFacts

_HASHED_BYTES = 2**22
"""From each end of a file. That tells recordings apart, and costs the same for any size."""


def facts_of(recording: Recording, files: Sequence[Path]) -> UploadFacts:
    return UploadFacts(
        is_stills=recording.is_stills,
        states_duration=recording.expected_duration_s is not None,
        fingerprint=hashlib.sha256(b"".join(sorted(map(_hash_ends, files)))).hexdigest(),
    )


def _hash_ends(path: Path) -> bytes:
    size = path.stat().st_size
    with path.open("rb") as file:
        digest = hashlib.sha256(file.read(_HASHED_BYTES))
        file.seek(max(size - _HASHED_BYTES, file.tell()))
        digest.update(file.read() + str(size).encode())
    return digest.digest()
