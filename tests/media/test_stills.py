import io
import logging
import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms

from scopewise_media import limits
from scopewise_media.stills import decode_picture, encode_png, read_still
from scopewise_schemas.errors import InputError, LimitError
from tests.media.recordings import difference, image_bytes, number_of, read, scene, write_video

STORED_FOR_ORIENTATION = {
    1: lambda p: p,
    2: np.fliplr,
    3: lambda p: np.rot90(p, 2),
    4: np.flipud,
    5: lambda p: p.swapaxes(0, 1),
    6: np.rot90,
    7: lambda p: np.rot90(p, 2).swapaxes(0, 1),
    8: lambda p: np.rot90(p, -1),
}


@pytest.fixture
def still(tmp_path):
    def write_and_read(data):
        (tmp_path / "still").write_bytes(data)
        return read_still(tmp_path / "still")

    return write_and_read


def exif(**tags):
    data = Image.Exif()
    data.update({ExifTags.Base[name]: value for name, value in tags.items()})
    return data


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
@pytest.mark.parametrize("orientation", STORED_FOR_ORIENTATION)
def test_all_eight_exif_orientations(still, kind, orientation):
    stored = STORED_FOR_ORIENTATION[orientation](scene())
    quality = {} if kind == "TIFF" else {"quality": 95}
    data = image_bytes(stored, kind, exif=exif(Orientation=orientation).tobytes(), **quality)
    assert difference(still(data), scene()) < 4


@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
def test_a_phones_picture_under_the_general_brand_and_cut_short(still, kind):
    data = image_bytes(scene(), kind, quality=95)
    assert difference(still(data[:8] + b"mif1" + data[12:]), scene()) < 4
    with pytest.raises(InputError, match="cut short"):
        still(data[:-500])


def test_a_burst_of_ten_bit_heic_gives_its_primary_picture(still):
    burst, file = pillow_heif.HeifFile(), io.BytesIO()
    for number in (0, 999):
        burst.add_frombytes("RGB;16", (160, 120), (scene(number) * np.uint16(257)).tobytes())
    burst.save(file, quality=95, primary_index=1)
    assert difference(still(file.getvalue()), scene(999)) < 4


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("BMP", "RGB"), ("JPEG", "CMYK"), ("TIFF", "CMYK"), ("PNG", "P"), ("PNG", "RGBA")],
)
def test_colour_modes(still, kind, mode):
    image = Image.fromarray(scene()).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert difference(still(image_bytes(image, kind)), scene()) < 4


def test_pgm_and_ppm(still):
    grey = [[[0] * 3, [80] * 3], [[160] * 3, [255] * 3]]
    assert still(b"P5\n# a film\n2 2\n255\n\x00\x50\xa0\xff").tolist() == grey
    assert still(b"P2 2 2 255 0 80 160 255").tolist() == grey
    assert difference(still(image_bytes(scene(), "PPM")), scene()) == 0
    with pytest.raises(InputError, match="cut short"):
        still(b"P5 20 20 255 short")


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_what_is_transparent_is_black(still, mode):
    image = Image.fromarray(scene()).convert(mode)
    expected = np.array(image.convert("RGB"))
    expected[:, :80] = 0
    image.putalpha(Image.fromarray(expected.any(axis=2)))
    assert difference(still(image_bytes(image, "PNG")), expected) == 0


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("channels", [[1], [0, 1, 2]], ids=["grey", "colour"])
def test_deep_samples_keep_their_brightness(still, suffix, bits, channels):
    picture = scene()[..., channels]
    stored = np.rint(picture / 255 * (2**bits - 1)).astype(np.uint16)
    data = cv2.imencode(suffix, stored[..., ::-1])[1].tobytes()
    assert difference(still(data), np.broadcast_to(picture, scene().shape)) == 0


def test_a_cameras_second_picture_is_ignored(still):
    preview = [Image.fromarray(scene(999)[::2, ::2])]
    data = image_bytes(scene(), "MPO", save_all=True, append_images=preview)
    assert difference(still(data), scene()) < 4
    assert difference(decode_picture(data), scene()) < 4


@pytest.mark.parametrize(("kind", "within"), [("PNG", 1), ("HEIF", 4), ("AVIF", 4)])
def test_an_embedded_profile_is_applied(still, kind, within):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    data = image_bytes(scene()[..., ::-1], kind, icc_profile=swapped, quality=95)
    assert difference(still(data), scene()) < within


def test_tags_stay_out_of_the_log(still, caplog):
    data = image_bytes(scene(), "TIFF", exif=exif(ImageDescription="patient-4711"))
    with caplog.at_level(logging.DEBUG):
        still(data)
    assert "4711" not in caplog.text


def test_an_animation_or_a_video_is_no_still(still, tmp_path):
    with pytest.raises(InputError, match="animation"):
        still(image_bytes(scene(), "PNG", save_all=True, append_images=[Image.fromarray(scene(1))]))
    with pytest.raises(InputError, match="is a video"):
        read_still(write_video(tmp_path / "a.mp4", ticks=range(3)))


def png_claiming(width, height):
    data = image_bytes(scene(), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize("side", [9000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(still, side):
    with pytest.raises(LimitError, match="80 million"):
        still(png_claiming(side, side))


def test_a_still_may_be_larger_than_a_live_frame(still):
    data = image_bytes(Image.new("L", (5000, 4000)), "JPEG")
    assert still(data).shape == (4000, 5000, 3)
    with pytest.raises(LimitError, match="million pixels"):
        decode_picture(data)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (lambda: b"", "not a JPEG"),
        (lambda: image_bytes(scene(), "BMP"), "not a JPEG"),
        (lambda: image_bytes(scene(), "JPEG")[:-500], "cut short"),
        (lambda: bytes(limits.MAX_LIVE_FRAME_BYTES + 1), "32 MB"),
    ],
)
def test_a_bad_live_frame(data, cause):
    with pytest.raises(InputError, match=cause):
        decode_picture(data())


def test_a_png_keeps_the_picture_and_the_text():
    data = encode_png(scene(), Comment="Synthetic — not a patient")
    assert difference(decode_picture(data), scene()) == 0
    assert Image.open(io.BytesIO(data)).text == {"Comment": "Synthetic — not a patient"}


def test_stills_keep_their_places_even_if_one_is_damaged(tmp_path):
    paths = [tmp_path / name for name in "cab"]
    for number, path in enumerate(paths):
        path.write_bytes(image_bytes(scene(number), "PNG"))
    frames, recording = read(*paths, fps=0.1)
    assert [(frame.time_s, number_of(frame)) for frame in frames] == [(0, 0), (1, 1), (2, 2)]
    assert recording.is_stills
    assert not recording.input.partial

    paths[1].write_bytes(paths[1].read_bytes()[:3000])
    frames, recording = read(*paths)
    assert (frames[1].fault, number_of(frames[2])) == ("damaged", 2)
    assert recording.input.partial
    assert "Missing: file 2." in recording.warnings[0].message
    with pytest.raises(InputError, match="damaged"):
        read(paths[1])
