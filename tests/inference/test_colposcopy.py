import numpy as np
import pytest
from PIL import Image

from scopewise_media.outlines import fill_outlines
from scopewise_media.phantoms import ColposcopyPhantom
from scopewise_schemas.base import Stage
from scopewise_schemas.errors import InputError
from tests.inference.recordings import film, pictures

TRUTH = ColposcopyPhantom(11)


def moved(sense, by):
    return {(sense * hour + by - 1) % 12 + 1 for hour in TRUTH.biopsy_hours}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return film(tmp_path_factory.mktemp("cervix") / "a.mp4", TRUTH, 4)


@pytest.fixture
def still(tmp_path):
    def save(stage):
        path = tmp_path / f"{stage}.png"
        Image.fromarray(TRUTH.picture(np.mean(TRUTH.stages[stage]))).save(path)
        return path

    return save


@pytest.mark.parametrize("seed", range(1, 6))
def test_a_new_phantom_gets_its_biopsy_hours_keyframes_and_os(seed, analyse, tmp_path):
    truth = ColposcopyPhantom(seed)
    result = analyse("colposcopy", film(tmp_path / "a.mp4", truth, 4)).result
    assert sorted(result.biopsy_hours) == sorted(truth.biopsy_hours)
    assert [keyframe.stage for keyframe in result.keyframes] == list(Stage)
    assert result.centre_source == "found"
    assert result.centre == pytest.approx(truth.centre(result.keyframes[-1].time_s), abs=0.02)


def test_turning_the_picture_a_quarter_moves_the_hours_by_three(analyse, tmp_path):
    path = film(tmp_path / "a.mp4", TRUTH, 4, lambda picture, _: np.rot90(picture, -1))
    assert set(analyse("colposcopy", path).result.biopsy_hours) == moved(1, 3) != moved(1, 0)
    declared = analyse("colposcopy", path, rotation_deg=90).result
    assert (set(declared.biopsy_hours), declared.rotation_deg) == (moved(1, 0), 90)


def test_mirroring_the_picture_swaps_three_and_nine(analyse, tmp_path):
    truth = next(t for t in map(ColposcopyPhantom, range(999)) if t.biopsy_hours == [3])
    path = film(tmp_path / "a.mp4", truth, 4, lambda picture, _: picture[:, ::-1])
    assert analyse("colposcopy", path).result.biopsy_hours == [9]
    declared = analyse("colposcopy", path, mirrored=True).result
    assert (declared.biopsy_hours, declared.mirrored) == ([3], True)


def test_hours_are_measured_about_a_given_centre(analyse, video):
    # Seen from the middle of the left edge, every lesion lies to the right.
    result = analyse("colposcopy", video, centre=(0.02, 0.5)).result
    assert (result.centre, result.centre_source) == ((0.02, 0.5), "given")
    assert result.biopsy_hours
    assert set(result.biopsy_hours) <= {2, 3, 4}


def test_a_given_centre_holds_only_for_the_still_that_it_was_set_on(analyse, still):
    files, stages = [still(Stage.ACETIC), still(Stage.IODINE)], [Stage.ACETIC, Stage.IODINE]

    def run(**options):
        return analyse("colposcopy", *files, stages=stages, **options).result

    found = run()
    on_acetic = run(centre=(0.02, 0.5), centre_time_s=0)

    # Had the acetic still taken this centre as well, its sectors would have moved.
    assert run(centre=found.centre).hours == found.hours
    assert (on_acetic.centre, on_acetic.centre_source) == (found.centre, "found")
    assert "centre_elsewhere" in {warning.code for warning in on_acetic.warnings}
    assert run(centre=(0.02, 0.5), centre_time_s=1).centre == (0.02, 0.5)


def test_the_counterfactual_redraws_the_lesions_and_the_dial_is_drawn(analyse, video):
    analysis = analyse("colposcopy", video)
    (observed,), (benign,) = (
        pictures(analysis, "observed"),
        pictures(analysis, "benign_counterfactual"),
    )
    lesions = TRUTH.lesion_mask(analysis.result.images[0].time_s)
    change = np.abs(observed.astype(int) - benign).mean(2)
    assert change[lesions].mean() > 10 * change[~lesions].mean()
    assert (pictures(analysis, "clock")[0] != observed).any()


@pytest.mark.parametrize("stage", [Stage.ACETIC, Stage.IODINE])
def test_one_telling_stage_is_enough_with_a_warning(stage, analyse, still):
    result = analyse("colposcopy", still(stage), stages=[stage]).result
    assert set(result.biopsy_hours) == moved(1, 0)
    assert "missing_stage" in {warning.code for warning in result.warnings}


def test_saline_alone_is_not_assessed(analyse, still):
    result = analyse("colposcopy", still(Stage.SALINE), stages=["saline"]).result
    assert (result.assessed, result.hours, result.images) == (False, [], [])
    assert "acetic or iodine" in result.reason


def test_a_given_time_is_the_keyframe(analyse, video):
    time_s = np.ceil(TRUTH.stages[Stage.IODINE][0])
    result = analyse("colposcopy", video, stage_times_s={"iodine": time_s}).result
    assert (result.keyframes[-1].time_s, result.keyframes[-1].source) == (time_s, "given")
    assert result.images[0].time_s == time_s


def test_the_starter_outlines_a_video_and_says_what_it_left_out(analyse, video, still):
    result = analyse("colposcopy", video, model="starter").result
    assert [keyframe.stage for keyframe in result.keyframes if keyframe.used] == [
        Stage.SALINE,
        Stage.ACETIC,
    ]
    assert result.biopsy_hours[0] in TRUTH.biopsy_hours
    assert (
        fill_outlines(result.lesions, 384, 288)[TRUTH.lesion_mask(result.stills[0].time_s)].mean()
        > 0.5
    )
    assert {"not_biopsy_sites", "unused_stage"} <= {warning.code for warning in result.warnings}
    assert not analyse("colposcopy", still(Stage.IODINE), model="starter").result.assessed


def test_endless_sampling_is_refused(analyse, video):
    with pytest.raises(InputError, match="steps times samples"):
        analyse("colposcopy", video, steps=100, samples=100)
