import pytest
from hypothesis import given
from hypothesis import strategies as st

from scopewise_training.data.cases import Annotation, Case
from scopewise_training.data.splits import split_cases
from scopewise_training.settings import SplitSettings


@given(st.lists(st.tuples(st.integers(0, 30), st.booleans()), max_size=60), st.integers(0, 99))
def test_no_patient_is_on_two_sides_of_a_split(recordings, seed):
    recordings = [*recordings, *((patient, False) for patient in range(10))]
    cases = [
        Case(str(patient), str(number), [Annotation(0, None, lesion=lesion)])
        for number, (patient, lesion) in enumerate(recordings)
    ]
    split = split_cases(cases, SplitSettings(seed=seed, test_patients=["3"]))
    sides = [{case.patient for case in side} for side in vars(split).values()]
    assert sum(map(len, sides)) == len({case.patient for case in cases})
    assert sum(map(len, vars(split).values())) == len(cases)
    assert "3" in {case.patient for case in split.test}


def patients_of(split):
    return [sorted({case.patient for case in side}) for side in vars(split).values()]


@given(st.integers(5, 40), st.integers(2, 5), st.integers(0, 99))
def test_folds_test_each_patient_once_and_are_even(count, folds, seed):
    cases = [Case(f"p{n}", str(n), [], lesion=n % 3 == 0, part="train") for n in range(count)]
    tested = [
        patients_of(split_cases(cases, SplitSettings(seed=seed, folds=folds, fold=fold + 1)))[2]
        for fold in range(folds)
    ]
    assert sorted(patient for fold in tested for patient in fold) == sorted(
        case.patient for case in cases
    )
    assert max(map(len, tested)) - min(map(len, tested)) <= 1


def test_a_datasets_own_test_part_holds_and_validation_is_drawn_from_the_rest():
    cases = [Case(f"p{n}", str(n), [], part="train" if n < 7 else "test") for n in range(10)]
    train, validation, test = patients_of(split_cases(cases, SplitSettings()))
    assert (len(train), len(validation), test) == (6, 1, ["p7", "p8", "p9"])


@pytest.mark.parametrize(
    ("patient", "recording", "cause"),
    [("p0", "new", "patients are on both sides"), ("new", "0", "recordings are on both sides")],
)
def test_what_lies_on_both_sides_is_a_problem(patient, recording, cause):
    cases = [Case(f"p{n}", str(n), [], part="train") for n in range(5)]
    cases.append(Case(patient, recording, [], part="test"))
    settings = SplitSettings(validation_share=0)
    (problem,) = split_cases(cases, settings).problems(settings)
    assert cause in problem
