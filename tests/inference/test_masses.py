"""Serves a mammography bundle with outlines, whose hand-made graphs mark bright blobs."""

import cv2
import numpy as np
import pytest
from scipy.special import expit

from scopewise_inference.tasks.mammography.candidates import (
    FLIPS,
    MOST_CANDIDATES,
    Candidate,
    breast_logit,
    find_candidates,
    unflipped,
)
from scopewise_media.frame import resize
from scopewise_media.phantoms import MammographyPhantom
from scopewise_media.recording import open_recording
from scopewise_media.tasks.mammography import crop_mammogram
from scopewise_schemas.base import Side
from scopewise_schemas.options import Options
from tests.inference.handmade import handmade_analyser
from tests.inference.recordings import pictures
from tests.media.recordings import dicom, save

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
HEALTHY = MammographyPhantom(8, healthy=True).picture_of(Side.LEFT).copy()
HEALTHY[:30, -60:] = HEALTHY[-30:, -60:]
PLACE = np.array([90, 170])


def with_masses(*centres, radius=14):
    picture = HEALTHY.copy()
    for centre in centres:
        cv2.circle(picture, centre, radius, (235,) * 3, -1)
    return picture


FILM = with_masses(PLACE)


@pytest.fixture(scope="module")
def analyser(tmp_path_factory):
    return handmade_analyser("mammography", tmp_path_factory.mktemp("bundle"))


@pytest.fixture
def examine(analyser, tmp_path):
    def run(*films, sides=("left", "right"), **config):
        chosen = handmade_analyser("mammography", tmp_path, **config) if config else analyser
        return chosen.analyse(open_recording(films), Options(sides=[*sides[: len(films)]]))

    return run


def messages(analysis):
    return {warning.code: warning.message for warning in analysis.result.warnings}


def test_one_film_gets_its_mass_marked_and_redrawn_and_no_warning(examine):
    analysis = examine(FILM)

    (side,) = analysis.result.sides
    (mass,), (benign,) = side.lesions, pictures(analysis, "benign_counterfactual")
    frame = crop_mammogram(FILM, 0)
    rows, columns = np.nonzero((benign != frame.picture).any(2)[:-25])
    assert messages(analysis) == {}
    assert side.probability == pytest.approx(mass.score * mass.malignancy, abs=1e-5)
    assert np.multiply(mass.peak, (256, 320)) == pytest.approx(PLACE, abs=7)
    assert 0 < np.hypot(*(np.c_[columns, rows] + frame.box[:2] - PLACE).T).max() < 45


def test_a_healthy_film_is_left_alone(examine):
    analysis = examine(HEALTHY)

    assert analysis.result.sides[0].lesions == []
    assert np.array_equal(*(pictures(analysis, k) for k in ("observed", "benign_counterfactual")))


def test_a_mirror_and_a_label_change_nothing(examine):
    labelled = cv2.putText(FILM.copy(), "L CC", (205, 20), 0, 0.5, (255,) * 3)

    usual, mirrored, marked = (
        examine(one).result.sides[0] for one in (FILM, FILM[:, ::-1], labelled)
    )

    x, y = usual.lesions[0].peak
    assert [mirrored.probability, marked.probability] == pytest.approx(
        [usual.probability] * 2, 0.01
    )
    assert mirrored.lesions[0].peak == pytest.approx((1 - x, y), abs=0.005)
    assert marked.lesions[0].peak == pytest.approx((x, y), abs=0.005)


def test_a_mass_lies_in_the_whole_of_a_large_mirrored_dicom_film(analyser, tmp_path):
    film = np.pad(resize(FILM[:, ::-1, 0].copy(), 1280, 1600), ((300, 100), (500, 0)))
    data = dicom(
        film.tobytes(),
        Rows=2000,
        Columns=1780,
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        ImageLaterality="R",
    )

    analysis = analyser.analyse(open_recording([save(data, tmp_path / "film")]), Options())

    (mass,), place = analysis.result.sides[0].lesions, (1780 - 5 * PLACE[0], 300 + 5 * PLACE[1])
    assert np.multiply(mass.peak, (1780, 2000)) == pytest.approx(place, abs=35)
    assert np.mean(mass.outline, 0) == pytest.approx(mass.peak, abs=0.001)
    assert max(pictures(analysis, "outlined")[0].shape) == 1024


@pytest.mark.parametrize("size", [(1, 1), (12, 15), (40, 50), (60, 1500), (1500, 60)])
@pytest.mark.parametrize("levels", [np.asarray, lambda x: 255 * (x > 40), lambda x: 20 + x // 12])
def test_odd_films_are_answered_or_turned_away(examine, size, levels):
    result = examine(levels(resize(FILM, *size)).astype(np.uint8)).result
    assert len(result.sides) == 1 if result.assessed else result.reason


def test_the_order_of_the_files_does_not_matter(examine):
    usual, swapped = examine(FILM, HEALTHY), examine(HEALTHY, FILM, sides=("right", "left"))
    assert (usual.result.sides, usual.pictures) == (swapped.result.sides, swapped.pictures)


def test_an_unusable_second_film_is_warned_of(examine):
    assert "right breast" in messages(examine(FILM, 0 * FILM))["missing_side"]


def test_a_counterpart_lowers_a_mass_and_never_removes_it(examine):
    (alone,) = examine(FILM).result.sides[0].lesions

    both = examine(FILM, FILM[:, ::-1], mass_threshold=alone.score, threshold=0.99).result.sides

    assert [len(side.lesions) for side in both] == [1, 1]
    assert alone.score - 0.1 < both[0].lesions[0].score < alone.score


def test_a_suspicious_side_shows_its_mass_however_faint(examine):
    assert len(examine(FILM, mass_threshold=0.999).result.sides[0].lesions) == 1
    assert not examine(FILM, mass_threshold=0.999, threshold=0.99).result.sides[0].lesions


def test_a_benign_picture_is_withheld_with_its_cause(examine, analyser, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("scopewise_inference.tasks.mammography.masses.LARGEST_REDRAWN", 0.01)
        too_much = examine(FILM)
    monkeypatch.setattr(analyser, "redraw", lambda picture, region, options: picture)

    for analysis, cause in ((too_much, "too much of the breast"), (examine(FILM), "still finds")):
        assert cause in messages(analysis)["counterfactual_withheld"]
        assert [image.kind for image in analysis.result.images] == ["observed", "outlined"]


@pytest.mark.parametrize("axes", FLIPS)
def test_a_candidate_found_in_a_flipped_square_comes_back_to_its_place(axes):
    maps, tissue = np.zeros((6, 16, 16), np.float32), np.ones((64, 64), bool)
    maps[:, 3, 5] = [4, 0.25, -0.4, 0.1, 0.7, 1]

    seen, back = (find_candidates(one, tissue)[0] for one in (maps, unflipped(maps, axes)))

    assert seen.centre == pytest.approx([23, 12.4])
    assert back.centre == pytest.approx(abs(64 * np.isin([1, 0], axes) - seen.centre))
    assert back.radii == pytest.approx(4 * np.exp([0.1, 0.7]))


@pytest.mark.parametrize("spread", [0, 1, 1000])
def test_candidates_are_few_ranked_and_in_the_breast(spread):
    maps = np.random.default_rng(0).normal(0, spread, (6, 16, 16)).astype(np.float32)
    tissue = np.tile(np.arange(64) < 32, (64, 1))

    found = find_candidates(maps, tissue)

    logits = [one.mass_logit for one in found]
    assert 1 <= len(found) <= MOST_CANDIDATES
    assert logits == sorted(logits, reverse=True)
    assert logits[0] == maps[0, :, :8].max()
    assert max(one.centre[0] for one in found) <= 34
    assert np.isfinite(breast_logit(found, 1, 0))


def test_a_likely_malignant_mass_outweighs_a_certain_benign_one():
    benign, malignant = (Candidate(None, None, *logits) for logits in ((9, -3), (0, 9)))
    assert expit(breast_logit([benign, malignant], 1, 0)) == pytest.approx(0.5, abs=0.001)
