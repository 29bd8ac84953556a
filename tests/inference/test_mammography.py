import numpy as np
import pytest
from scipy.special import logit
from sklearn.metrics import roc_auc_score

from scopewise import SHIPPED_BUNDLES
from scopewise_inference.registry import ModelRegistry
from scopewise_media.frame import resize
from scopewise_media.phantoms import MammographyPhantom, SurgeryPhantom
from scopewise_media.stills import encode_png
from scopewise_media.tasks.mammography import crop_mammogram
from scopewise_schemas.base import Side, Task
from scopewise_schemas.errors import InputError
from tests.inference.recordings import film, pictures
from tests.media.recordings import dicom, save

SEED = 900_000
BOTH = ["left", "right"]


def patient_with(side):
    patients = map(MammographyPhantom, range(SEED, SEED + 99))
    return next(p for p in patients if [s for s in Side if p.has_lesion(s)] == [side])


PATIENT = patient_with(Side.RIGHT)
LEFT, RIGHT = map(PATIENT.picture_of, Side)


@pytest.fixture
def examine(analyse, tmp_path):
    """Each still is a picture or a path."""

    def run(*stills, sides=BOTH, **options):
        paths = list(stills)
        for position, still in enumerate(stills):
            if isinstance(still, np.ndarray):
                paths[position] = tmp_path / f"{position}.png"
                paths[position].write_bytes(encode_png(still))
        return analyse("mammography", *paths, sides=sides, **options)

    return run


@pytest.fixture
def as_dicom(tmp_path):
    """As a detector saves it: 16 bits a sample, inverted, with a window."""

    def write(picture, laterality):
        data = dicom(
            ((255 - picture[..., 0]).astype(np.uint16) * 257).tobytes(),
            Rows=picture.shape[0],
            Columns=picture.shape[1],
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME1",
            BitsAllocated=16,
            BitsStored=16,
            HighBit=15,
            WindowCenter=2**15,
            WindowWidth=2**16,
            ImageLaterality=laterality,
        )
        return save(data, tmp_path / laterality)

    return write


def scores(analysis):
    return {score.side: score.probability for score in analysis.result.sides}


def codes(analysis):
    return {warning.code for warning in analysis.result.warnings} - {"phantom_model"}


def test_new_phantoms_get_their_sides(examine):
    patients = [MammographyPhantom(SEED + n, healthy=n > 7) for n in range(10)]
    found = [scores(examine(*map(patient.picture_of, Side))) for patient in patients]
    truth = [patient.has_lesion(side) for patient in patients for side in Side]
    assert roc_auc_score(truth, [sides[side] for sides in found for side in Side]) > 0.95


@pytest.mark.parametrize("side", Side)
def test_only_the_mass_is_redrawn_in_grey_and_as_uploaded(examine, side):
    patient = patient_with(side)
    analysis = examine(*map(patient.picture_of, Side))
    observed, benign = (
        dict(zip(Side, pictures(analysis, kind), strict=True))
        for kind in ("observed", "benign_counterfactual")
    )
    frame = crop_mammogram(patient.picture_of(side), 0)
    mass = frame.box.crop(patient.lesion_mask(side))
    healthy = frame.box.crop(MammographyPhantom(patient.seed, healthy=True).picture_of(side))
    (other,) = set(Side) - {side}

    assert [image.side for image in analysis.result.images] == ["left"] * 3 + ["right"] * 3
    assert np.array_equal(observed[side], frame.picture)
    assert np.array_equal(benign[other], observed[other])
    assert (benign[side] == observed[side]).mean() > 0.7
    assert benign[side][mass].mean() == pytest.approx(healthy[mass].mean(), abs=25)
    assert observed[side][mass].mean() > healthy[mass].mean() + 50
    assert not np.ptp(benign[side][mass], axis=1).any()


def test_the_order_of_the_files_does_not_matter(examine):
    usual, swapped = examine(LEFT, RIGHT), examine(RIGHT, LEFT, sides=BOTH[::-1])
    assert usual.result.sides == swapped.result.sides
    assert usual.pictures == swapped.pictures


def test_the_way_a_breast_faces_does_not_matter(examine):
    usual, flipped = examine(LEFT, RIGHT), examine(LEFT[:, ::-1], RIGHT[:, ::-1])
    assert scores(flipped) == pytest.approx(scores(usual), abs=0.01)


def test_the_other_breast_enters_the_answer(examine):
    stranger = MammographyPhantom(SEED + 50, healthy=True).picture_of(Side.RIGHT)
    own, other = (logit(scores(examine(LEFT, right))[Side.LEFT]) for right in (RIGHT, stranger))
    assert own != other


def test_dicom_states_the_sides_unless_the_option_does(examine, as_dicom):
    files = as_dicom(RIGHT, "R"), as_dicom(LEFT, "L")
    stated, overridden = examine(*files, sides=None), examine(*files)

    assert (scores(stated), codes(stated)) == (scores(examine(LEFT, RIGHT)), set())
    assert scores(overridden)[Side.LEFT] > 0.5 > scores(overridden)[Side.RIGHT]
    assert codes(overridden) == {"side_overridden"}


def test_a_large_mammogram_is_redrawn_at_its_own_size(examine, as_dicom):
    analysis = examine(as_dicom(resize(RIGHT, 1280, 1600), "R"), sides=None)
    (observed,), (benign,) = (
        pictures(analysis, kind) for kind in ("observed", "benign_counterfactual")
    )

    assert scores(analysis)[Side.RIGHT] > 0.5
    assert len(benign) == pytest.approx(5 * len(crop_mammogram(RIGHT, 0).picture), rel=0.03)
    assert (observed.astype(int) - benign).max() > 50


def test_a_side_alone_or_beside_an_unusable_one_is_its_own_reference(examine, tmp_path):
    cut = tmp_path / "cut.png"
    cut.write_bytes(encode_png(LEFT)[:2000])
    alone = examine(RIGHT, sides=["right"])

    assert (list(scores(alone)), codes(alone)) == ([Side.RIGHT], {"missing_side"})
    for unusable, reason in ((0 * LEFT, "black"), (cut, "damaged")):
        analysis = examine(unusable, RIGHT)
        assert scores(analysis) == scores(alone)
        assert "missing_side" in codes(analysis)
        assert [(s.start_s, s.reason) for s in analysis.result.not_assessed] == [(0, reason)]


def test_with_no_usable_side_there_are_no_findings(examine):
    result = examine(0 * LEFT, SurgeryPhantom(1).picture(0)).result
    assert (result.assessed, result.sides, result.images) == (False, [], [])
    assert "black, not a mammogram" in result.reason


@pytest.mark.parametrize(
    ("count", "sides", "cause"),
    [
        (2, None, "File 1 does not say which breast"),
        (2, ["left"], "one side for each file"),
        (1, [], "one side for each file"),
        (2, ["left", "left"], "Both files are of the left breast"),
        (3, [*BOTH, "left"], "one or two files"),
    ],
)
def test_unclear_sides_are_refused(examine, count, sides, cause):
    with pytest.raises(InputError, match=cause):
        examine(*[LEFT] * count, sides=sides)


def test_one_stated_side_does_not_settle_the_other(examine, as_dicom):
    with pytest.raises(InputError, match="File 2 does not say"):
        examine(as_dicom(LEFT, "L"), RIGHT, sides=None)


def test_a_video_is_refused(examine, tmp_path):
    with pytest.raises(InputError, match="not a video"):
        examine(film(tmp_path / "a.mp4", SurgeryPhantom(1), 1, until_s=2), sides=["left"])


def test_the_phantom_model_is_never_the_default(registry):
    alone = ModelRegistry([SHIPPED_BUNDLES / "mammography-phantom"], registry.runtime)
    with pytest.raises(
        InputError, match=r"scopewise train mammography.*named.*mammography-phantom"
    ):
        alone.analyser(Task.MAMMOGRAPHY)
