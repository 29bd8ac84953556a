import cv2
import numpy as np
import pytest

from scopewise_media.phantoms import ColonoscopyPhantom, ColposcopyPhantom, MammographyPhantom
from scopewise_media.tasks.mammography import chest_is_on_the_right, crop_mammogram
from scopewise_schemas.base import Side

CC = MammographyPhantom(1).picture_of(Side.LEFT)
MLO = MammographyPhantom(2).picture_of(Side.LEFT)
WHITE = (255, 255, 255)
RANDOM = np.random.default_rng(0)


def grey(levels):
    return np.repeat(np.clip(levels, 0, 255).astype(np.uint8)[..., None], 3, axis=2)


def tissue(picture):
    return ((picture[..., 0] > 40) & (picture[..., 0] < 200)).sum()


def with_name_plate(picture):
    """Brighter, in all, than the breast's half of the picture."""
    return cv2.rectangle(
        np.pad(picture, ((0, 0), (0, 60), (0, 0))), (235, 9), (310, 230), WHITE, -1
    )


def fogged_and_padded(picture):
    """As in mini-MIAS, where the chest wall may lie beyond the square's middle."""
    return np.pad(grey(0.9 * picture[..., 0] + 18), ((0, 0), (200, 20), (0, 0)))


def with_white_rims(picture):
    return np.pad(picture, ((18, 18), (0, 18), (0, 0)), constant_values=255)


SCANS = [np.copy, with_name_plate, fogged_and_padded, with_white_rims]


@pytest.mark.parametrize("seed", range(12))
def test_a_phantom_is_cropped_with_its_mass_and_hung_as_usual(seed):
    patient = MammographyPhantom(seed)
    for side in Side:
        frame, mass = crop_mammogram(patient.picture_of(side), 0), patient.lesion_mask(side)
        assert frame.fault is None
        assert frame.box.crop(mass).sum() == mass.sum()
        assert chest_is_on_the_right(frame.picture) == (side == Side.RIGHT)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("scan", SCANS)
@pytest.mark.parametrize("view", [CC, MLO], ids=["CC", "MLO"])
def test_labels_padding_and_rims_go_and_do_not_hide_the_chest(view, scan, mirrored):
    picture = np.ascontiguousarray(scan(view)[:, :: -1 if mirrored else 1])
    frame = crop_mammogram(picture, 0)

    assert frame.fault is None
    assert frame.picture.shape == pytest.approx(crop_mammogram(view, 0).picture.shape, abs=16)
    assert frame.picture.shape[1] < 0.9 * view.shape[1]
    assert tissue(frame.picture) > 0.98 * tissue(view)
    assert (frame.picture == 255).mean() < 0.001
    assert chest_is_on_the_right(frame.picture) == chest_is_on_the_right(picture) == mirrored


def test_a_name_within_the_crop_is_wiped_and_the_tissue_is_not():
    named = cv2.putText(MLO.copy(), "DOE", (110, 22), cv2.FONT_HERSHEY_SIMPLEX, 0.6, WHITE, 2)
    frame = crop_mammogram(named, 0)
    name, plain = frame.box.crop(named != MLO), frame.box.crop(MLO)

    assert name.sum() > 300
    assert frame.picture[name].max() < 15
    assert np.array_equal(frame.picture[plain > 30], plain[plain > 30])


@pytest.mark.parametrize(
    ("picture", "fault"),
    [
        (0 * CC, "black"),
        (grey(np.zeros((1, 1))), "black"),
        (grey(np.full((300, 200), 128)), "blank"),
        (grey(RANDOM.uniform(0, 255, (300, 200))), "noise"),
        (grey(RANDOM.uniform(0, 255, (2000, 1500))), "noise"),
        (grey(6.0 * CC[..., 0] - 60), "overexposed"),
        (255 - CC, "not_a_mammogram"),
        (255 - MLO, "not_a_mammogram"),
        (np.ascontiguousarray(np.rot90(CC)), "not_a_mammogram"),
        (grey(np.arange(256)[None]), "not_a_mammogram"),
        (ColposcopyPhantom(1).picture(2), "not_a_mammogram"),
        (grey(ColonoscopyPhantom(1).picture(2)[..., 0]), "not_a_mammogram"),
    ],
)
def test_what_is_no_readable_mammogram_has_a_fault(picture, fault):
    assert crop_mammogram(picture, 0).fault == fault


def test_a_healthy_pair_lacks_the_mass_and_nothing_else():
    patient, healthy = MammographyPhantom(3), MammographyPhantom(3, healthy=True)
    change = patient.picture_of(Side.RIGHT)[..., 0].astype(int)
    change -= healthy.picture_of(Side.RIGHT)[..., 0]
    mass = patient.lesion_mask(Side.RIGHT)

    assert [score["probability"] for score in patient.truth()["sides"]] == [0, 1]
    assert [score["probability"] for score in healthy.truth()["sides"]] == [0, 0]
    assert change[mass].mean() > 50
    assert not change[cv2.dilate(mass.astype(np.uint8), np.ones((61, 61))) == 0].any()
    assert np.array_equal(patient.picture_of(Side.LEFT), healthy.picture_of(Side.LEFT))


def test_either_side_is_as_likely_to_have_the_mass_and_both_rarely_do():
    sides = np.array([list(map(MammographyPhantom(n).has_lesion, Side)) for n in range(400)])
    assert sides.any(axis=1).all()
    assert sides.mean(axis=0) == pytest.approx([0.54, 0.54], abs=0.06)
    assert 0.02 < sides.all(axis=1).mean() < 0.15
