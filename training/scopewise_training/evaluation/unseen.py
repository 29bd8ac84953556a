"""Chooses the cases on which a bundle may be scored."""

from collections.abc import Sequence

from scopewise_schemas.errors import InputError
from scopewise_schemas.manifest import Manifest, Provenance
from scopewise_training.datasets.cases import Case


def of_new_patients(provenance: Provenance, cases: Sequence[Case]) -> list[Case]:
    """Less every patient with a recording that was used in training or calibration."""
    fingerprints = set(provenance.seen)
    seen = {case.patient for case in cases if case.fingerprint in fingerprints}
    return [case for case in cases if case.patient not in seen]


def unseen_cases(manifest: Manifest, cases: Sequence[Case]) -> list[Case]:
    """Those of new patients, and of the test part if there is one."""
    tested = any(case.part == "test" for case in cases)
    new = of_new_patients(manifest.provenance, cases)
    unseen = [c for c in new if c.part == "test" or not tested]
    if not unseen:
        where = "this data's test part" if tested else "this data"
        raise InputError(f"The model was trained on every patient in {where}. Use other patients.")
    return unseen
