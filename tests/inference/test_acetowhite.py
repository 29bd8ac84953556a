"""Serves a colposcopy bundle with outlines, whose hand-made graphs mark pale tissue."""

import cv2
import numpy as np
import pytest

from scopewise_inference.tasks.colposcopy.benign import FEATHER
from scopewise_media.frame import resize
from scopewise_media.outlines import fill_outlines
from scopewise_media.phantoms import ColposcopyPhantom
from scopewise_media.recording import open_recording
from scopewise_schemas.base import Stage
from scopewise_schemas.options import Options
from tests.inference.handmade import handmade_analyser
from tests.inference.recordings import pictures

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
PLAIN = resize(ColposcopyPhantom(11, healthy=True).picture(1), 192, 144)
RIGHT, LEFT = (138, 72), (54, 72)


def whitened(centre=RIGHT, radius=20):
    """Pales a disc, and keeps the red that shows its texture."""
    disc = cv2.circle(np.zeros(PLAIN.shape[:2], np.uint8), centre, radius, 1, -1) > 0
    return np.where(disc[..., None], PLAIN[..., :1] * [1, 0.9, 0.9], PLAIN).astype(np.uint8)


def retaken(picture, seed):
    """Adds a faint pattern of light, so that it is no repeat of the picture."""
    light = resize(np.random.default_rng(seed).uniform(0.92, 1, (6, 6)), 192, 144)
    return (picture * light[..., None]).astype(np.uint8)


def grey(picture):
    return picture[..., [1, 1, 1]]


@pytest.fixture(scope="module")
def analyser(tmp_path_factory):
    return handmade_analyser("colposcopy", tmp_path_factory.mktemp("bundle"))


@pytest.fixture
def examine(analyser):
    return lambda *stills, **options: analyser.analyse(open_recording(stills), Options(**options))


def codes(analysis):
    return {warning.code for warning in analysis.result.warnings}


def highest(analysis):
    return max(hour.probability for hour in analysis.result.hours)


def test_outlines_lie_in_the_whole_of_a_large_picture_with_a_border(examine):
    screen = np.zeros((1200, 2400, 3), np.uint8)
    screen[50:1130, 800:2240] = resize(whitened(radius=11), 1440, 1080)
    # The second is less sharp, so it is kept at a smaller size.
    analysis = examine(screen, cv2.blur(screen, (5, 5)) // 8 * 7 + screen[::-1] // 16)

    result, box = analysis.result, np.array([1752, 507, 1925, 680]) / [2400, 1200, 2400, 1200]
    assert len(result.stills) == 2
    for answer in (result, *result.stills):
        assert answer.lesions[0].box == pytest.approx(box, abs=0.03)
    assert max(pictures(analysis, "observed")[0].shape) == 1280


@pytest.mark.parametrize("size", [(1, 1), (8, 8), (24, 18), (3000, 20), (16, 900), (4000, 1)])
@pytest.mark.parametrize("colours", [np.asarray, grey, lambda one: 255 * (grey(one) > 120)])
def test_odd_pictures_are_answered_or_turned_away(examine, size, colours):
    stills = (colours(resize(one, *size)).astype(np.uint8) for one in (PLAIN, whitened(), PLAIN))

    result = examine(*stills, stages=["saline", "acetic", "acetic"]).result

    assert len(result.hours) == 12 if result.assessed else result.reason


@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (40, 40)])
@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_flat_picture_is_mapped_and_redrawn_without_an_error(analyser, shape, level):
    picture = np.full((*shape, 3), level, np.uint8)
    mapped = analyser.mapper.map(picture)
    area = np.zeros_like(mapped.cervix)
    area[:20, :20] = True

    benign = analyser.redraw(picture, mapped, area, Options())

    assert np.isfinite(mapped.logits).all()
    assert benign is None or benign.shape == picture.shape


@pytest.mark.parametrize("is_staged", [False, True])
def test_every_still_is_judged_in_any_order_and_the_odd_one_is_flagged(examine, is_staged):
    stills = [retaken(whitened(radius=28), seed) for seed in range(5)] + [whitened(LEFT, 28)]
    stages = ["acetic"] * 6 if is_staged else None

    usual, reverse = (examine(*order, stages=stages) for order in (stills, stills[::-1]))

    agrees = {still.time_s: still.agrees for still in usual.result.stills}
    assert agrees == {position: position != 5 for position in range(6)}
    assert "stills_disagree" in codes(usual)
    assert [one.probability for one in usual.result.hours] == pytest.approx(
        [one.probability for one in reverse.result.hours], abs=1e-5
    )
    assert usual.result.extent.quadrants == ["12-3", "3-6"]


def test_the_still_under_the_dial_is_shown_with_all_findings_and_with_its_own(examine):
    analysis = examine(whitened(), whitened(LEFT), stages=["acetic"] * 2)

    key, other = (still.time_s for still in analysis.result.stills)
    times_s = [image.time_s for image in analysis.result.images if image.kind == "outlined"]
    together, own, _ = pictures(analysis, "outlined")
    assert times_s == [key, key, other]
    assert not analysis.result.lesions
    assert np.array_equal(together, pictures(analysis, "observed")[0])
    assert not np.array_equal(own, together)


def test_a_given_centre_makes_no_disagreement(examine):
    stills = [retaken(whitened(radius=28), seed) for seed in range(2)]
    assert "stills_disagree" not in codes(examine(*stills, centre=(0.95, 0.5)))


def test_of_very_many_stills_the_sharpest_are_judged_with_progress_and_a_warning(analyser):
    stills, shares = [retaken(PLAIN, seed) for seed in range(30)], []

    analysis = analyser.analyse(open_recording(stills), Options(), shares.append)

    assert len(analysis.result.stills) == len(set(shares)) == 24
    assert shares == sorted(shares)
    assert "sharpest_stills" in codes(analysis)


def test_what_whitened_counts_and_what_was_white_does_not(examine):
    def against(saline):
        return examine(saline, whitened(), stages=["saline", "acetic"])

    alone = examine(whitened())

    assert highest(against(PLAIN)) > highest(alone) > 0.5 > highest(against(whitened()))
    assert [keyframe.used for keyframe in against(PLAIN).result.keyframes] == [True, True]


def test_a_saline_still_without_colour_is_not_compared(examine):
    analysis = examine(grey(PLAIN), whitened(), stages=["saline", "acetic"])

    assert analysis.result.hours == examine(whitened()).result.hours
    assert [keyframe.used for keyframe in analysis.result.keyframes] == [False, True]


def test_a_change_of_light_is_not_guessed_to_be_the_acid(examine):
    warm = (retaken(whitened(), 0) * [1, 0.88, 0.88]).astype(np.uint8)

    for stills in ((warm, whitened()), (whitened(), warm)):
        result = examine(*stills).result
        assert (len(result.stills), len(result.lesions)) == (2, 1)


def test_a_patch_that_whitened_in_the_same_view_is_guessed_to_be_the_acid(examine):
    result = examine(PLAIN, whitened(), retaken(PLAIN, 0)).result

    stages = [(keyframe.stage, keyframe.time_s) for keyframe in result.keyframes]
    assert stages == [(Stage.SALINE, 0), (Stage.ACETIC, 1), (Stage.ALCOHOL, 2)]


def test_nothing_changes_beyond_the_soft_edge_nor_on_a_normal_cervix(examine):
    analysis, normal = examine(whitened()), examine(PLAIN)

    change = np.abs(pictures(analysis, "benign_counterfactual")[0].astype(int) - whitened()).max(2)
    lesion = fill_outlines(analysis.result.lesions, 192, 144)
    distance = cv2.distanceTransform(np.uint8(~lesion), cv2.DIST_L2, 5)
    above_stamp = np.arange(144)[:, None] < 120
    assert change[lesion].mean() > 20
    assert not change[(distance > 2 * FEATHER * 192 + 2) & above_stamp].any()
    assert np.array_equal(pictures(normal, "benign_counterfactual")[0], PLAIN)


@pytest.mark.parametrize(
    ("config", "picture", "cause"),
    [
        ({"redraw_from": 0.99}, whitened(), "not sure enough"),
        ({"threshold": 0.001}, whitened(), "too little healthy tissue"),
        # A patch as white as glare is spared like glare.
        ({}, cv2.circle(PLAIN.copy(), RIGHT, 16, (250,) * 3, -1), "still finds a lesion"),
    ],
)
def test_a_benign_picture_is_withheld_with_its_cause(config, picture, cause, tmp_path):
    analyser = handmade_analyser("colposcopy", tmp_path, **config)

    result = analyser.analyse(open_recording([picture]), Options()).result

    (notice,) = (one for one in result.warnings if one.code == "counterfactual_withheld")
    assert cause in notice.message
    assert result.lesions
    assert {image.kind for image in result.images} == {"observed", "clock", "outlined"}
