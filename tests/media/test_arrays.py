"""Pictures in memory give what a lossless file of their pixels gives."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from scopewise_media import limits
from scopewise_media.stills import check_picture, encode_png, read_still
from scopewise_schemas.errors import InputError, LimitError
from tests.media.recordings import HEIGHT, WIDTH, image_bytes, read, scene, write_video
from tests.media.scenes import FIELD, flat, framed, gap, with_panel

PIXELS = WIDTH * HEIGHT


@pytest.mark.parametrize(
    "stored",
    [np.array, np.asfortranarray, Image.fromarray, lambda p: p[..., ::-1].copy()[..., ::-1]],
    ids=["plain", "by columns", "PIL", "view of BGR"],
)
def test_any_layout_becomes_a_contiguous_copy(stored):
    given = stored(scene())
    picture = check_picture(given, PIXELS)
    assert np.array_equal(picture, scene())
    assert picture.dtype == np.uint8
    assert picture.flags.c_contiguous
    picture[:] = 0
    assert np.array_equal(given, scene())


@pytest.mark.parametrize("stored", [np.asarray, Image.fromarray])
def test_greyscale_becomes_its_rgb(stored):
    grey = scene()[..., 1]
    assert np.array_equal(check_picture(stored(grey), PIXELS), np.dstack([grey] * 3))


@pytest.mark.parametrize(
    ("kind", "mode"), [("JPEG", "RGB"), ("TIFF", "CMYK"), ("PNG", "P"), ("PNG", "LA")]
)
def test_a_pil_image_is_turned_and_coloured_as_its_file_is(tmp_path, kind, mode):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(scene()).convert(mode).save(path := tmp_path / "still", kind, exif=exif)
    with Image.open(io.BytesIO(path.read_bytes())) as image:
        picture = check_picture(image, PIXELS)
    assert picture.shape == (WIDTH, HEIGHT, 3)
    assert np.array_equal(picture, read_still(path))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (lambda: None, "NoneType, not an array"),
        (lambda: scene().tolist(), "list, not an array"),
        (lambda: encode_png(scene()), "bytes, not an array"),
        (lambda: scene() / 255, "float64, not uint8"),
        (lambda: scene()[..., 0].astype(np.uint16), "uint16, not uint8"),
        (lambda: scene().transpose(2, 0, 1), "channels first"),
        (lambda: scene()[None], r"shape \(1, 120, 160, 3\)"),
        (lambda: scene()[..., [0, 1, 2, 2]], r"shape \(120, 160, 4\)"),
        (lambda: scene().ravel(), "shape"),
        (lambda: scene()[:0], "empty"),
        (lambda: Image.new("RGB", (0, 5)), "empty"),
        (lambda: Image.open(io.BytesIO(image_bytes(scene(), "JPEG")[:-500])), "cut short"),
    ],
)
def test_anything_else_is_refused_in_one_line(given, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        check_picture(given(), PIXELS)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("stored", [np.asarray, Image.fromarray])
def test_one_pixel_past_the_limit_is_refused(stored):
    with pytest.raises(LimitError, match="million pixels"):
        check_picture(stored(scene()), PIXELS - 1)


def test_arrays_alone_or_among_files_give_the_frames_of_lossless_files(tmp_path):
    pictures = [with_panel(framed()), flat(0), scene()[..., 1]]
    paths = [tmp_path / f"{number}.png" for number in range(3)]
    for path, picture in zip(paths, pictures, strict=True):
        path.write_bytes(encode_png(picture))
    mixed = [Image.fromarray(pictures[0]), str(paths[1]), pictures[2]]
    for items in (pictures, mixed, pictures[:1]):
        frames, recording = read(*items)
        expected, from_files = read(*paths[: len(items)])
        assert gap(frames[0].box, FIELD) <= 4
        assert recording.is_stills
        assert recording.input == from_files.input
        for frame, other in zip(frames, expected, strict=True):
            assert (frame.time_s, frame.box, frame.fault) == (other.time_s, other.box, other.fault)
            assert np.array_equal(frame.picture, other.picture)


def test_a_refusal_names_the_items_place(tmp_path):
    with pytest.raises(InputError, match=r"^Picture 2: .* not uint8"):
        read(scene(), scene() / 255)
    with pytest.raises(LimitError, match=r"^Picture 1: .* 80 million"):
        read(np.broadcast_to(np.uint8(0), (limits.MAX_STILL_PIXELS // 1000 + 1, 1000)), scene())
    with pytest.raises(InputError, match="File 2 is a video"):
        read(scene(), write_video(tmp_path / "a.mp4", ticks=range(3)))
