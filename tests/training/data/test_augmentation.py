import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scopewise_media.clock import Dial
from scopewise_media.phantoms import ColposcopyPhantom
from scopewise_training.data.augmentation import AugmentedView, blurred, bordered, overlaid
from scopewise_training.data.cases import Case
from scopewise_training.settings import AugmentationSettings
from scopewise_training.tasks.colposcopy.data import marked_hours


@given(st.integers(0, 200), st.integers(1, 4))
def test_augmentation_moves_the_hours_with_the_picture(seed, number):
    truth = ColposcopyPhantom(seed % 3)
    view = AugmentedView.all_of(Case("", str(seed), []), AugmentationSettings(turns=True), 5)[
        number
    ]
    sense = -1 if view.mirrored else 1

    marked = marked_hours(view.move(truth.lesion_mask(1)), Dial(view.point(truth.centre(1))))

    expected = {(sense * hour - 3 * view.turns - 1) % 12 for hour in truth.biopsy_hours}
    assert set(np.flatnonzero(marked)) == expected


@given(st.integers(0, 200), st.sampled_from([blurred, bordered, overlaid]), st.integers(2, 90))
def test_clutter_moves_nothing_and_keeps_the_middle_in_view(seed, spoil, height):
    picture = np.full((height, 120, 3), 230, np.uint8)
    spoiled = spoil(picture, np.random.default_rng(seed))
    assert (spoiled.shape, spoiled.dtype) == (picture.shape, picture.dtype)
    assert (picture == 230).all()
    assert height < 10 or (spoiled[height // 2, 60] == 230).all()


def test_clutter_differs_between_the_frames_of_one_view_and_spares_the_first_view():
    settings = AugmentationSettings(clutter=0.5, colour=0, zoom=1)
    plain, changed = AugmentedView.all_of(Case("", "", []), settings, 2)
    frames = [np.full((64, 64, 3), 200 + level, np.uint8) for level in range(40)]

    def spoiled_share(view):
        return np.mean([(view.picture(frame) != frame).any() for frame in frames])

    assert spoiled_share(plain) == 0
    assert 0.5 < spoiled_share(changed) < 0.95


@pytest.mark.parametrize("corrupt", [blurred, bordered, overlaid])
def test_each_kind_of_clutter_changes_the_picture(corrupt):
    picture = np.random.default_rng(0).integers(100, 256, (240, 320, 3), np.uint8)
    assert (corrupt(picture, np.random.default_rng(1)) != picture).any(2).mean() > 0.02
