"""Splits cases by patient, so that a patient's recordings never lie on two sides."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from scopewise_training.data.cases import Case, Part
from scopewise_training.settings import SplitSettings


@dataclass(frozen=True)
class Split:
    """Holds the cases on each side of a split."""

    train: list[Case]
    validation: list[Case]
    """Thresholds are set on these."""
    test: list[Case]
    """Nothing is trained or tuned on these."""

    @property
    def seen(self) -> list[Case]:
        return self.train + self.validation

    def problems(self, settings: SplitSettings) -> Iterator[str]:
        patients = {case.patient for case in self.seen + self.test}
        if not {name.casefold() for name in settings.test_patients} <= patients:
            yield "split.test_patients names a patient who is not in the data."
        if not {name.casefold() for name in settings.validation_patients} <= patients:
            yield "split.validation_patients names a patient who is not in the data."
        centres = {case.centre for case in self.seen + self.test}
        if not _validation_centres(settings) <= centres:
            yield "split.validation_centres names a centre that is not in the data."
        if count := self._on_two_sides(lambda case: case.patient):
            yield f"{count} of the patients are on both sides of a split. Give each one side."
        elif count := self._on_two_sides(lambda case: case.fingerprint):
            yield (
                f"{count} of the recordings are on both sides of a split, under different "
                "patients. Remove the copies, or give them one patient."
            )
        lacks_validation = settings.validation_share and not self.validation
        if not self.train or lacks_validation or (settings.fold and not self.test):
            yield (
                f"{len(patients)} patients are too few for this split. "
                "Add patients, or change split.test_share and split.validation_share."
            )

    def _on_two_sides(self, name_of: Callable[[Case], str]) -> int:
        train, validation, test = (set(map(name_of, cases)) for cases in vars(self).values())
        return len(train & validation | train & test | validation & test)


def split_cases(cases: list[Case], settings: SplitSettings) -> Split:
    """Split the cases by patient.

    The data's own parts hold, except in cross-validation. A part that it lacks is drawn.
    """
    by_patient = defaultdict(list)
    for case in cases:
        by_patient[case.patient].append(case)
    parts = [] if settings.fold else [(case.patient, case.part) for case in cases if case.part]
    given = dict(parts) | {patient: part for patient, part in parts if part != "train"}
    centres = _validation_centres(settings)
    named = [*settings.validation_patients, *(c.patient for c in cases if c.centre in centres)]
    chosen: dict[str, Part] = {name.casefold(): "validation" for name in named}
    chosen |= {name.casefold(): "test" for name in settings.test_patients}
    drawn = [p for p in by_patient if p not in chosen and given.get(p, "train") == "train"]

    # Patients with and without a lesion, or with few and many phases, are drawn separately.
    strata = defaultdict(list)
    for patient in sorted(drawn, key=lambda name: _shuffle_key(name, settings.seed)):
        strata[_stratum(by_patient[patient])].append(patient)
    test_share = 0 if "test" in given.values() else settings.test_share
    validation_share = 0 if "validation" in given.values() else settings.validation_share
    dealt = 0
    for _, patients in sorted(strata.items()):
        if settings.fold:
            tested = patients[(settings.fold - 1 - dealt) % settings.folds :: settings.folds]
            dealt += len(patients)
        else:
            tested = [p for p in patients if p not in given][: _rounded(test_share, patients)]
        rest = [patient for patient in patients if patient not in tested]
        chosen |= dict.fromkeys(tested, "test")
        chosen |= dict.fromkeys(rest[: _rounded(validation_share, patients)], "validation")

    sides: dict[Part, list[Case]] = {"train": [], "validation": [], "test": []}
    for case in cases:
        own = (case.part or given.get(case.patient)) if parts else None
        sides[chosen.get(case.patient) or own or "train"].append(case)
    return Split(**sides)


def held_out_groups(split: Split, members: int) -> list[set[str]]:
    """Return the patients that each member of an ensemble must not learn from."""
    if members == 1:
        return [{case.patient for case in split.validation}]
    settings = (SplitSettings(folds=members, fold=n + 1) for n in range(members))
    return [{case.patient for case in split_cases(split.seen, one).test} for one in settings]


def _validation_centres(settings: SplitSettings) -> set[str]:
    return {name.casefold().rstrip(".") for name in settings.validation_centres}


def _rounded(share: float, patients: list[str]) -> int:
    return int(share * len(patients) + 0.5)


def _stratum(cases: list[Case]) -> tuple[bool, bool]:
    phases = {annotation.phase for case in cases for annotation in case.annotations}
    return any(case.has_lesion for case in cases), len(phases) > 2


def _shuffle_key(patient: str, seed: int) -> bytes:
    """Return a patient's place in the draw, which doesn't depend on who else is in it."""
    return hashlib.sha256(f"{seed}:{patient}".encode()).digest()
