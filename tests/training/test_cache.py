import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scopewise_training.data.cases import Case
from scopewise_training.engine.cache import MemmapCache, write_records
from tests.training.conftest import train_tiny

LAYOUT = np.dtype([("flag", np.bool_), ("square", np.int32, (2, 2))])


@given(st.lists(st.integers(0, 5), min_size=1, max_size=5).filter(any), st.randoms())
def test_rows_come_back_from_whichever_file_holds_them(tmp_path_factory, counts, random):
    folder, numbers = tmp_path_factory.mktemp("cache"), iter(range(sum(counts)))
    files = [folder / str(place) for place in range(len(counts))]
    for file, count in zip(files, counts, strict=True):
        write_records(file, LAYOUT, ({"square": next(numbers)} for _ in range(count)))
    rows = np.reshape(random.choices(range(sum(counts)), k=6), (2, 3))

    squares = MemmapCache(files, LAYOUT).column("square")[rows]

    assert squares.shape == (2, 3, 2, 2)
    assert (squares[..., 1, 1].numpy() == rows).all()


def test_an_interrupted_file_leaves_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError):
        write_records(tmp_path / "a", LAYOUT, ({"square": 1 // n} for n in (1, 0)))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("task", ["surgery", "mammography"])
def test_a_second_run_decodes_nothing(task, tmp_path, monkeypatch):
    train_tiny(task, tmp_path / "first", cache=tmp_path / "cache")
    monkeypatch.delattr(Case, "samples")
    run = train_tiny(task, tmp_path / "second", cache=tmp_path / "cache", seed=1)
    assert run.record.config.task == task
