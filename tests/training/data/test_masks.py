import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from scopewise_schemas.errors import InputError
from scopewise_training.data.readers.masks import check_fit, read_mask, read_outline
from tests.training.data.files import patch, read, still, text


def discs(*colours, ground=0):
    """Draw a disc with a smooth edge in each colour."""
    pixels = np.full((120, 240, 3), ground, np.uint8)
    for at, colour in enumerate(colours):
        cv2.circle(pixels, (60 + 120 * at, 60), 30, colour, -1, cv2.LINE_AA)
    return pixels


@pytest.mark.parametrize(
    "pixels",
    [
        patch((0, 0, 0, 255)),
        patch((255, 255, 0, 100)),
        patch((255, 0, 255, 255), ground=(0, 0, 0, 255)),
        patch((0, 0, 255)),
        patch(1),
        patch((48, 112, 32)),
        patch((0, 0, 20)),
        patch(3),
        patch(2, ground=1),
        patch(2).astype(np.uint16),
        patch(1).astype(np.uint16) * 65535,
        patch((253, 231, 37), ground=(68, 1, 84)),
    ],
    ids=[
        "transparent", "highlighter", "opaque RGBA", "RGB", "0 and 1", "dark green", "darkest blue",
        "class 3", "classes from 1", "16-bit class", "16-bit white", "viridis",
    ],
)  # fmt: skip
def test_strokes_on_any_ground(tmp_path, pixels):
    path = still(tmp_path / "a.png", pixels)
    assert np.array_equal(read_outline(path), patch(1))
    assert np.array_equal(read_mask(path), patch(1))


def test_blank_and_white_outlines(tmp_path):
    assert not read_outline(
        still(tmp_path / "a.png", patch((9, 9, 9, 0), (255, 255, 255, 0)))
    ).any()
    with pytest.raises(InputError, match="ground is light"):
        read_outline(still(tmp_path / "b.png", patch((255, 0, 255), ground=255)))


@pytest.mark.parametrize("suffix", ["png", "jpg", "tiff"])
def test_a_mask_is_turned_upright_like_its_picture(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    mask = still(tmp_path / f"mask.{suffix}", np.rot90(patch(255)), exif=exif)
    check_fit(mask, still(tmp_path / "picture.png"))
    assert np.array_equal(read_mask(mask), patch(1))


@pytest.mark.parametrize("classes", [(1, 2), (1, 255), (38, 75), (4, 200)])
@pytest.mark.parametrize("palette", [None, [0, 0, 0] + [0, 100, 0] * 255, [0] * 768])
def test_every_class_is_marked(tmp_path, classes, palette):
    numbers = patch(classes[0])
    numbers[:2, :8] = classes[1]
    image = Image.fromarray(numbers)
    if palette:
        image.putpalette(palette)
    image.save(tmp_path / "a.png")
    assert np.array_equal(read_mask(tmp_path / "a.png"), patch(1))


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize(
    ("colours", "ground"),
    [
        ([(255, 255, 255)], 0),
        ([(255, 255, 255)], 40),
        ([(48, 112, 32)], 0),
        ([(255, 0, 255), (0, 70, 0)], 0),
    ],
)
def test_soft_edges_and_noise_leave_a_mark_its_size(tmp_path, suffix, colours, ground):
    mask = read_mask(still(tmp_path / f"a.{suffix}", discs(*colours, ground=ground)))
    drawn = discs(*[(255, 255, 255)] * len(colours))[..., 0] > 127
    assert (mask ^ drawn).sum() < 0.04 * drawn.sum()


def test_a_jpegs_noise_is_no_class_once_it_is_saved_as_png(tmp_path):
    white = discs((255, 255, 255))
    with Image.open(still(tmp_path / "a.jpg", white, quality=95)) as noisy:
        mask = read_mask(still(tmp_path / "a.png", np.asarray(noisy)))
    assert (mask ^ (white[..., 0] > 127)).sum() < 20


@pytest.mark.parametrize(
    ("task", "table"),
    [
        ("colonoscopy", "path,label,mask\np.png,1,{}"),
        ("colonoscopy", "path,sequence,order,polyp,mask\np.png,s,0,1,{}"),
        ("mammography", "path,patient,side,malignant,mask\np.png,1,L,1,{}\nq.png,1,R,0,"),
    ],
)
def test_a_lesions_mask_is_never_empty_or_inverted_without_a_word(tmp_path, task, table):
    def read_with(name, pixels):
        still(tmp_path / name, pixels)
        return read(task, text(tmp_path / "index.csv", table.format(name)))

    still(tmp_path / "p.png")
    still(tmp_path / "q.png")
    assert "blank" not in str(read_with("a.png", patch(2)).sound().notes)
    assert "masks are blank" in str(read_with("a.png", patch(0)).sound().notes)
    [faint] = read_with("a.jpg", patch(5)).problems
    assert "mask: Its marks can't be told from the noise" in faint
    [inverted] = read_with("a.png", np.roll(patch(0, ground=255), 5, (0, 1))).problems
    assert "mask: Its ground is light" in inverted


def test_class_numbers_in_a_jpeg_make_no_outline(tmp_path):
    with pytest.raises(InputError, match="again as PNG"):
        read_outline(still(tmp_path / "a.jpg", patch(5)))
