"""Labels follow their pictures through the random views of mammograms and colposcopies."""

import numpy as np
import pytest

from scopewise_media.clock import Dial
from scopewise_schemas.base import Stage
from scopewise_training.data.cases import Case
from scopewise_training.engine.cache import MemmapCache, write_records
from scopewise_training.tasks.colposcopy import other_clinics, views
from scopewise_training.tasks.colposcopy.clock_labels import StagedPicture
from scopewise_training.tasks.colposcopy.settings import ViewSettings
from scopewise_training.tasks.mammography import patches


def ellipse(height, width, x, y, across, down):
    rows, columns = np.mgrid[:height, :width] + 0.5
    return np.hypot((columns - x) / across, (rows - y) / down) <= 1


def middle_of(weights):
    """Return x and y, in shares of the sides."""
    places = np.mgrid[: len(weights), : len(weights)][::-1] + 0.5
    return (places * weights).sum((1, 2)) / weights.sum() / len(weights)


@pytest.mark.parametrize("is_marked", [True, False])
def test_a_patchs_ellipse_follows_its_mass(is_marked, tmp_path, monkeypatch):
    for change in ("_rescanned", "_with_markers"):
        monkeypatch.setattr(patches, change, lambda patch, rng: patch)
    mass = [90, 150, 10, 5]
    layout = np.dtype(
        [
            ("grey", np.uint8, (256, 256)),
            ("ellipses", np.float32, (2, 4)),
            ("is_marked", np.bool_),
            ("malignancy", np.float32),
        ]
    )
    record = {"grey": 255 * ellipse(256, 256, *mass), "ellipses": [mass, [0] * 4]}
    write_records(tmp_path / "breast", layout, [record | {"is_marked": is_marked}])
    batches = patches.Patches(MemmapCache([tmp_path / "breast"], layout), batch=2, seed=0)

    centres = []
    for step in range(12):
        pictures, targets = batches[step]
        assert not targets.ellipses[:, 1, 2:].any()
        for grey, found in zip(pictures[..., 0].numpy(), targets.ellipses[:, 0], strict=True):
            centre, radii = found.view(2, 2).numpy()
            if (abs(centre - 0.5) + radii < 0.48).all():
                centres.append(tuple(centre))
                sides = [(grey > 127).any(axis).sum() for axis in (0, 1)]
                assert middle_of(grey) == pytest.approx(centre, abs=0.2 / len(grey))
                assert sides == pytest.approx(2 * radii * len(grey), abs=2)
    assert len(set(centres)) >= (12 if is_marked else 4)


def test_a_colposcopy_views_labels_follow_its_picture(monkeypatch):
    for change in ("surrounded", "obstructed"):
        monkeypatch.setattr(other_clinics, change, lambda picture, *_: picture)
    monkeypatch.setattr(other_clinics, "photographed", lambda picture, _: picture.astype(np.uint8))
    monkeypatch.setattr(views, "colour_balanced", lambda picture, _: picture)
    # Red shows the cervix, green an area at three o'clock, and blue the os.
    layers = [
        ellipse(240, 320, *place)
        for place in ((150, 110, 100, 90), (190, 100, 14, 9), (130, 100, 9, 9))
    ]
    picture, os = 255 * np.dstack(layers).astype(np.uint8), (130 / 320, 100 / 240)
    key = StagedPicture(picture, Stage.ACETIC, layers[1], os, layers[0])
    source, size = views._source(key, Case("a", "a", [])), 2 * views.MAP_SIDE
    settings = ViewSettings(close=8, wide=4, painted_share=0)

    records = list(views._views(source, size, settings, [0]))

    assert len({tuple(record["os"]) for record in records}) == settings.count
    assert Dial(os).hour_map(320, 240)[100, 190] == 3
    for record in records:
        cervix, area, spot = np.asarray(record["picture"])
        assert np.flatnonzero(record["hours"]).tolist() == [2]
        assert middle_of(spot) == pytest.approx(record["os"], abs=0.015)
        assert middle_of(cervix) == pytest.approx(middle_of(record["cervix"]), abs=0.015)
        if area.any():
            assert middle_of(area) == pytest.approx(middle_of(record["area"]), abs=0.015)
            x, y = (middle_of(area) * views.MAP_SIDE).astype(int)
            assert record["sectors"][y, x] == 3
