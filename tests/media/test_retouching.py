import cv2
import numpy as np
import pytest

from scopewise_media.retouching import fit_patch

TISSUE = (170, 90, 100)
DISTANCE = np.hypot(*(np.indices((256, 256), np.float32) - 128))
OPACITY = np.clip((52 - DISTANCE) / 12, 0, 1)
LESION = DISTANCE < 25


@pytest.fixture
def picture():
    grainy = TISSUE + np.random.default_rng(0).normal(0, 4, (256, 256, 1))
    grainy[LESION] = 250
    return grainy.astype(np.uint8)


def test_a_patch_takes_the_colour_and_grain_about_it_and_none_of_the_lesion(picture):
    fitted = fit_patch(np.full((64, 64, 3), (200, 130, 90), np.uint8), picture, OPACITY)

    assert fitted[LESION].mean(axis=0) == pytest.approx(TISSUE, abs=1.5)
    assert fitted[LESION][:, 0].std() == pytest.approx(3.3, abs=0.7)
    assert np.abs(fitted - TISSUE)[OPACITY > 0].max() < 9


def test_what_the_generator_drew_stays(picture):
    patch = cv2.circle(np.full((64, 64, 3), TISSUE, np.uint8), (32, 32), 5, (90, 10, 20), -1)

    fitted = fit_patch(patch, picture, OPACITY)

    assert fitted[DISTANCE < 10].mean(axis=0) == pytest.approx((90, 10, 20), abs=3)


def test_with_no_tissue_about_it_a_patch_is_only_enlarged(picture):
    fitted = fit_patch(np.full((64, 64, 3), 99, np.uint8), picture, np.ones_like(OPACITY))

    assert np.allclose(fitted, 99)


@pytest.mark.parametrize("folds", [True, False])
def test_folds_are_copied_only_where_they_belong(picture, folds):
    folded = picture + 8 * np.sin(np.arange(256) / 3)[:, None] * ~LESION[..., None]
    patch = np.full((64, 64, 3), TISSUE, np.uint8)

    fitted = fit_patch(patch, folded.astype(np.uint8), OPACITY, folds=folds)[112:144, 112:144, 0]

    assert (fitted.mean(axis=0).std() > 1.5) == folds
    assert fitted.std(axis=0).mean() > 2


@pytest.mark.parametrize("colour", [(255, 255, 255), (0, 0, 0)], ids=["lettering", "border"])
def test_a_line_beside_the_lesion_is_not_copied_as_texture(picture, colour):
    lined = cv2.line(picture.copy(), (0, 64), (255, 64), colour, 3)

    fitted = fit_patch(np.full((64, 64, 3), TISSUE, np.uint8), lined, OPACITY)

    assert np.abs(fitted[95:162, 108:148, 0].mean(axis=1) - TISSUE[0]).max() < 3
