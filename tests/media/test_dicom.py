import os
import struct
import subprocess
import sys
import tracemalloc
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom.data
import pytest
from jpeg_ls import encode_array
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import encapsulate
from pydicom.pixels import convert_color_space

from scopewise_media.frame import resize
from scopewise_media.recording import open_recording
from scopewise_media.stills import read_still
from scopewise_schemas.errors import InputError, LimitError
from tests.media.recordings import (
    HEIGHT,
    WIDTH,
    dicom,
    difference,
    image_bytes,
    number_of,
    read,
    save,
    scene,
    shows,
    write_video,
)

GREY = {"SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2"}
TWELVE_BITS = GREY | {"BitsAllocated": 16, "BitsStored": 12, "HighBit": 11}
LEVELS = np.linspace(0, 4095, WIDTH * HEIGHT).astype(np.uint16).reshape(HEIGHT, WIDTH)


def native(pictures, **elements):
    return dicom(np.array(pictures).tobytes(), **elements)


def planar_ybr(pictures, **elements):
    planes = convert_color_space(np.array(pictures), "RGB", "YBR_FULL").transpose(0, 3, 1, 2)
    return native(planes, PhotometricInterpretation="YBR_FULL", PlanarConfiguration=1, **elements)


def implicit(pictures, **elements):
    return native(pictures, syntax=uid.ImplicitVRLittleEndian, **elements)


def rle(pictures, **elements):
    data = native(pictures, **elements)
    data.compress(uid.RLELossless)
    return data


def jpeg(pictures, pieces=1, table=True, **elements):
    data = encapsulate([image_bytes(p, "JPEG", quality=95) for p in pictures], pieces, table)
    return dicom(data, uid.JPEGBaseline8Bit, PhotometricInterpretation="YBR_FULL_422", **elements)


def jpeg_in_pieces(pictures, **elements):
    return jpeg(pictures, pieces=3, table=False, **elements)


def jpeg_2000(pictures, **elements):
    frames = [image_bytes(picture, "JPEG2000", no_jp2=True) for picture in pictures]
    return dicom(encapsulate(frames), uid.JPEG2000Lossless, **elements)


def high_throughput_jpeg_2000(pictures, **elements):
    frames = [imagecodecs.htj2k_encode(picture, reversible=True) for picture in pictures]
    elements |= {"PhotometricInterpretation": "YBR_RCT"}
    return dicom(encapsulate(frames), uid.HTJ2KLossless, **elements)


def jpeg_ls(pictures, **elements):
    frames = [imagecodecs.jpegls_encode(picture) for picture in pictures]
    return dicom(encapsulate(frames), uid.JPEGLSLossless, **elements)


def lossless_jpeg(pictures, **elements):
    frames = [imagecodecs.jpeg8_encode(picture, lossless=True) for picture in pictures]
    return dicom(encapsulate(frames), uid.JPEGLossless, **elements)


def lossless_ybr(pictures, **elements):
    stored = convert_color_space(np.array(pictures), "RGB", "YBR_FULL")
    return lossless_jpeg(stored, PhotometricInterpretation="YBR_FULL", **elements)


def deflated(pictures, **elements):
    return native(pictures, syntax=uid.DeflatedExplicitVRLittleEndian, **elements)


ENCODINGS = [
    *(native, implicit, planar_ybr, deflated, rle, jpeg, jpeg_in_pieces, jpeg_ls),
    *(jpeg_2000, high_throughput_jpeg_2000, lossless_jpeg, lossless_ybr),
]


def item(**elements):
    data = Dataset()
    data.update(elements)
    return data


def series(encode, count=6, **timing):
    return encode([scene(number) for number in range(count)], NumberOfFrames=count, **timing)


@pytest.mark.parametrize("encode", ENCODINGS)
def test_one_picture_is_a_still(tmp_path, encode):
    [frame], recording = read(save(encode([scene()]), tmp_path / "IM000001"))
    assert recording.is_stills
    assert shows(frame, scene())


@pytest.mark.parametrize("encode", ENCODINGS)
def test_many_frames_are_a_video_and_a_cut_is_noticed(tmp_path, encode):
    path = save(series(encode, FrameTime=500), tmp_path / "a.mp4")
    frames, recording = read(path)
    assert [(frame.time_s, number_of(frame)) for frame in frames] == [(0, 0), (1, 2), (2, 4)]
    assert shows(frames[1], scene(2))
    assert (recording.input.duration_s, recording.warnings) == (3, [])

    os.truncate(path, path.stat().st_size * 3 // 4)
    frames, recording = read(path)
    assert [number_of(frame) for frame in frames] == [0, 2]
    assert "from 2.00 s to 3.00 s" in recording.warnings[0].message


def test_frames_after_a_corrupt_stretch_are_found(tmp_path):
    path = save(series(jpeg, FrameTime=1000), tmp_path / "a")
    data = bytearray(path.read_bytes())
    start, size = len(data) * 5 // 12, len(data) // 6
    data[start : start + size] = bytes(size)
    path.write_bytes(data)
    frames, recording = read(path)
    assert [number_of(frame) for frame in frames] == [0, 1, 4, 5]
    assert "from 2.00 s to 4.00 s" in recording.warnings[0].message


@pytest.mark.parametrize(
    ("timing", "times", "codes"),
    [
        ({"FrameTimeVector": [0, 200, 1500], "CineRate": 25}, [0, 0.2, 1.7], []),
        ({"CineRate": 4}, [0, 0.25, 0.5], []),
        ({"RecommendedDisplayFrameRate": 2}, [0, 0.5, 1], []),
        ({}, [0, 1, 2], ["assumed_frame_rate"]),
    ],
)
def test_each_way_of_stating_times(tmp_path, timing, times, codes):
    frames, recording = read(save(series(native, 3, **timing), tmp_path / "a"), fps=10)
    assert [frame.time_s for frame in frames] == pytest.approx(times)
    assert [warning.code for warning in recording.warnings] == codes


@pytest.mark.parametrize(
    ("name", "codec", "syntax", "rate"),
    [
        ("a.mp4", "libx264", uid.MPEG4HP41F, 25),
        ("a.ts", "libx265", uid.HEVCMP51, 25),
        ("a.m2v", "mpeg2video", uid.MPEG2MPML, 25),
        ("a.h264", "libx264", uid.MPEG4HP41, 50),
    ],
)
def test_a_wrapped_video(tmp_path, name, codec, syntax, rate):
    video = write_video(tmp_path / name, codec, rate=rate).read_bytes()
    data = dicom(encapsulate([video], 7, has_bot=False), syntax, NumberOfFrames=100, FrameTime=40)
    path = save(data, tmp_path / "a")
    frames, recording = read(path)
    assert [number_of(frame) for frame in frames] == [0, 25, 50, 75]
    assert not recording.input.partial
    if name != "a.mp4":
        os.truncate(path, path.stat().st_size * 2 // 3)
        assert read(path)[1].input.partial


def lookup_table(bits=10, entries=range(1024), packed=None):
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [len(entries), 1000, bits])
    if packed:
        table.add_new("LUTData", "OW", np.array(entries, packed).tobytes())
    else:
        table.add_new("LUTData", "US", list(entries))
    return [table]


def groups(**macros):
    return [item(**{keyword: [item(**elements)] for keyword, elements in macros.items()})]


WINDOW = {"WindowCenter": [1500.5, 99], "WindowWidth": [1001, 99]}
RESCALE = {"RescaleSlope": 2, "RescaleIntercept": -500}
IN_GROUPS = {
    "SharedFunctionalGroupsSequence": groups(PixelValueTransformationSequence=RESCALE),
    "PerFrameFunctionalGroupsSequence": groups(FrameVOILUTSequence=WINDOW),
}
TABLED = np.clip(LEVELS - 1000.0, 0, 1023)
BYTES = np.arange(1024) // 4


@pytest.mark.parametrize(
    ("polarity", "inverted"),
    [
        ({}, False),
        ({"PhotometricInterpretation": "MONOCHROME1"}, True),
        ({"PresentationLUTShape": "INVERSE"}, True),
        ({"PhotometricInterpretation": "MONOCHROME1", "PresentationLUTShape": "INVERSE"}, True),
    ],
)
@pytest.mark.parametrize(
    ("elements", "expected"),
    [
        ({}, LEVELS / 4095),
        (WINDOW, (LEVELS - 1000.0) / 1000),
        (WINDOW | RESCALE, (2.0 * LEVELS - 1500) / 1000),
        (WINDOW | {"VOILUTFunction": "SIGMOID"}, 1 / (1 + np.exp((1500.5 - LEVELS) / 250.25))),
        (WINDOW | {"VOILUTSequence": lookup_table()}, (LEVELS - 1000.0) / 1023),
        ({"VOILUTSequence": lookup_table(16, packed="<u2")}, TABLED / 1023),
        ({"VOILUTSequence": lookup_table(8, BYTES, "<u2")}, TABLED // 4 / 255),
        ({"VOILUTSequence": lookup_table(8, BYTES, "u1")}, TABLED // 4 / 255),
        ({"ModalityLUTSequence": lookup_table(16)}, TABLED / 1023),
        ({"RescaleSlope": -1, "RescaleIntercept": 4095}, 1 - LEVELS / 4095),
        (IN_GROUPS, (2.0 * LEVELS - 1500) / 1000),
    ],
    ids=[
        *("none", "linear", "rescaled", "sigmoid", "table", "narrow table", "table of words"),
        *("table of bytes", "modality table", "falling", "functional groups"),
    ],
)
def test_a_mammogram_is_windowed_and_shown_white_on_black(
    tmp_path, elements, expected, polarity, inverted
):
    picture = read_still(save(native(LEVELS, **TWELVE_BITS | elements | polarity), tmp_path / "a"))
    grey = 255 * np.clip(1 - expected if inverted else expected, 0, 1)
    assert np.abs(picture - grey[..., None]).max() < 0.51


def test_each_frame_has_its_own_window_before_the_shared_one(tmp_path):
    data = native(
        [LEVELS, LEVELS],
        **TWELVE_BITS,
        NumberOfFrames=2,
        SharedFunctionalGroupsSequence=groups(
            FrameVOILUTSequence={"WindowCenter": 2048, "WindowWidth": 4096}
        ),
        PerFrameFunctionalGroupsSequence=[Dataset(), *groups(FrameVOILUTSequence=WINDOW)],
    )
    (_, first), (_, second) = open_recording([save(data, tmp_path / "a")]).pictures(1)
    assert difference(first[..., 0], LEVELS / 4095 * 255) < 0.3
    assert difference(second[..., 0], np.clip((LEVELS - 1000.0) / 1000, 0, 1) * 255) < 0.3


@pytest.mark.parametrize("signed", [0, 1])
@pytest.mark.parametrize("program", ["dcmcjpeg", "dcmcjpeg +el +sv 6", "dcmcjpls", "dcmconv +td"])
def test_what_dcmtk_compresses_keeps_the_stored_levels(tmp_path, program, signed):
    # The first level is 0, whose difference in a 16-bit lossless JPEG has no extra bits.
    levels = np.roll(LEVELS.astype(np.int16) - 2048, -WIDTH * HEIGHT // 2 - 1) if signed else LEVELS
    elements = TWELVE_BITS | {"WindowCenter": 900, "WindowWidth": 5000}
    plain = save(native(levels, **elements | {"PixelRepresentation": signed}), tmp_path / "a")
    subprocess.run([*program.split(), plain, tmp_path / "b"], check=True)
    assert dcmread(tmp_path / "b").file_meta.TransferSyntaxUID != uid.ExplicitVRLittleEndian
    assert difference(read_still(tmp_path / "b"), read_still(plain)) == 0


@pytest.mark.parametrize("interleave_mode", [0, 1, 2], ids=["plane", "line", "sample"])
def test_colour_jpeg_ls_in_each_interleaving(tmp_path, interleave_mode):
    stored = scene() if interleave_mode else scene().transpose(2, 0, 1).copy()
    stream = bytes(encode_array(stored, interleave_mode=interleave_mode))
    data = dicom(encapsulate([stream]), uid.JPEGLSLossless)
    assert difference(read_still(save(data, tmp_path / "a")), scene()) == 0


def test_seven_bit_samples_reach_white(tmp_path):
    levels = (LEVELS >> 5).astype(np.uint8)
    data = native(levels, **GREY, BitsStored=7, HighBit=6)
    data.compress(uid.JPEGLSLossless)
    assert difference(read_still(save(data, tmp_path / "a"))[..., 0], levels / 127 * 255) < 0.3


def test_twelve_bit_jpeg(tmp_path):
    stream = imagecodecs.jpeg8_encode(LEVELS, level=95, bitspersample=12)
    data = dicom(encapsulate([stream]), uid.JPEGExtended12Bit, **TWELVE_BITS)
    assert difference(read_still(save(data, tmp_path / "a"))[..., 0], LEVELS / 4095 * 255) < 0.5


def test_jpeg_2000_with_deep_colour(tmp_path):
    stream = imagecodecs.jpeg2k_encode(scene() * np.uint16(257), codecformat="j2k")
    data = dicom(encapsulate([stream]), uid.JPEG2000Lossless, BitsAllocated=16, BitsStored=16)
    assert difference(read_still(save(data, tmp_path / "a")), scene()) == 0


def test_a_jpeg_with_an_adobe_marker_is_converted_to_rgb_once(tmp_path):
    stream, marker = image_bytes(scene(), "JPEG", quality=95), b"\xff\xee\0\x0eAdobe\0d\0\0\0\0\1"
    data = jpeg([scene()])
    data.PixelData = encapsulate([stream[:2] + marker + stream[2:]])
    assert difference(read_still(save(data, tmp_path / "a")), scene()) < 4


@pytest.mark.parametrize(("keyword", "kind"), [("FloatPixelData", 4), ("DoubleFloatPixelData", 8)])
def test_floating_point_samples(tmp_path, keyword, kind):
    window = {"WindowCenter": 0.5, "WindowWidth": 1, "VOILUTFunction": "LINEAR_EXACT"}
    data = native([], **GREY, **window, BitsAllocated=8 * kind)
    del data.PixelData, data.BitsStored, data.HighBit, data.PixelRepresentation
    setattr(data, keyword, (LEVELS / 8190).astype(f"<f{kind}").tobytes())
    assert difference(read_still(save(data, tmp_path / "a"))[..., 0], LEVELS / 8190 * 255) < 0.3


def pydicoms_own(name):
    return Path(pydicom.data.__file__).with_name("test_files") / f"{name}.dcm"


@pytest.mark.parametrize(
    ("name", "twin", "within"),
    [
        ("SC_rgb_small_odd_big_endian", "SC_rgb_small_odd", 0),
        ("SC_rgb_jls_lossy_sample", "SC_rgb_rle", 2),
        ("SC_rgb_jls_lossy_line", "SC_rgb_rle", 2),
        ("SC_rgb_jpeg_gdcm", "SC_rgb_rle", 0),
        ("SC_rgb_gdcm_KY", "SC_rgb_rle", 0),
        ("MR_small_jpeg_ls_lossless", "MR_small", 0),
        ("MR_small_jp2klossless", "MR_small", 0),
        ("MR_small_bigendian", "MR_small", 0),
    ],
)
def test_pydicoms_pictures_match_their_twins(name, twin, within):
    assert difference(read_still(pydicoms_own(name)), read_still(pydicoms_own(twin))) <= within


@pytest.mark.parametrize(("name", "white"), [("liver_1frame", 255), ("image_dfl", 1)])
def test_pydicoms_one_bit_and_deflated_pictures(name, white):
    expected = dcmread(pydicoms_own(name)).pixel_array * white
    assert difference(read_still(pydicoms_own(name))[..., 0], expected) == 0


@pytest.mark.parametrize(
    ("name", "cause"), [("MR_truncated", "is cut short"), ("badVR", "header is damaged")]
)
def test_pydicoms_broken_files_are_refused_with_their_cause(name, cause):
    with pytest.raises(InputError, match=cause):
        read_still(pydicoms_own(name))


@pytest.mark.parametrize("order", ["<", ">"])
def test_palette_colour(tmp_path, order):
    indices, ramp = scene()[..., 1], np.arange(256)
    data = native(indices, SamplesPerPixel=1, PhotometricInterpretation="PALETTE COLOR")
    data["PixelData"].VR = "OB"
    if order == ">":
        data.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian
    palette = {"Red": ramp, "Green": ramp // 2, "Blue": 255 - ramp}
    for name, levels in palette.items():
        data.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        entries = (levels * 256 + 128).astype(f"{order}u2")
        data.add_new(f"{name}PaletteColorLookupTableData", "OW", entries.tobytes())
    expected = np.dstack([levels[indices] for levels in palette.values()])
    assert difference(read_still(save(data, tmp_path / "a")), expected) == 0


@pytest.mark.parametrize(
    "aspect",
    [
        {"PixelAspectRatio": [1, 2]},
        {"PixelSpacing": [0.1, 0.2]},
        {"SharedFunctionalGroupsSequence": groups(PixelMeasuresSequence={"PixelSpacing": [1, 2]})},
    ],
)
def test_pixels_that_are_not_square(tmp_path, aspect):
    data = native(resize(scene(), WIDTH // 2, HEIGHT), Columns=WIDTH // 2, **aspect)
    assert difference(read_still(save(data, tmp_path / "a")), scene()) < 4


def test_a_file_without_a_preamble(tmp_path):
    data = implicit([scene()])
    del data.file_meta
    data.save_as(tmp_path / "a", implicit_vr=True)
    assert difference(read_still(tmp_path / "a"), scene()) == 0


def test_a_large_file_is_not_loaded_whole(tmp_path):
    count, size = 20_000, scene().nbytes
    path = save(native([scene()], NumberOfFrames=count, FrameTime=1), tmp_path / "a")
    header = path.read_bytes()[: -size - 4]
    path.write_bytes(header + struct.pack("<I", count * size))
    os.truncate(path, len(header) + 4 + count * size)
    tracemalloc.start()
    frames, recording = read(path, fps=0.1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(frames), recording.input.partial) == (2, False)
    assert peak < count * size / 50


@pytest.mark.parametrize(
    "claim",
    [
        {"Rows": 60_000, "Columns": 60_000},
        {"Rows": 5000, "Columns": 5000, "NumberOfFrames": 2},
        {"NumberOfFrames": 2_000_000, "FrameTime": 40},
    ],
)
def test_limits_are_checked_on_the_header(tmp_path, claim):
    with pytest.raises(LimitError):
        open_recording([save(native([scene()], **claim), tmp_path / "a")])


def test_a_deflated_file_is_inflated_only_as_far_as_its_picture(tmp_path):
    path = save(deflated([scene()]), tmp_path / "a")
    start = 144 + dcmread(path).file_meta.FileMetaInformationGroupLength
    meta, data_set = path.read_bytes()[:start], zlib.decompress(path.read_bytes()[start:], -15)
    deflater = zlib.compressobj(1, wbits=-15)
    opening = deflater.compress(data_set) + deflater.flush(zlib.Z_FULL_FLUSH)
    zeros = deflater.compress(bytes(10**6)) + deflater.flush(zlib.Z_FULL_FLUSH)
    path.write_bytes(meta + opening + zeros * 1000 + deflater.flush())
    tracemalloc.start()
    picture = read_still(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert difference(picture, scene()) == 0
    assert peak < 10**8

    with pytest.raises(LimitError, match="16 MB"):
        read(save(deflated([scene()], ICCProfile=bytes(17 * 10**6)), path))


def test_files_that_hold_no_picture_to_read(tmp_path):
    report, stripped = native([scene()]), native([scene()])
    del report.PixelData, report.Rows, stripped.PixelData
    refused = {
        "it is a report": report,
        "pixels were removed": stripped,
        "compression is not supported": dicom(encapsulate([bytes(8)]), uid.JPEG2000MC),
        "colour model": native([scene()], PhotometricInterpretation="HSV"),
    }
    for cause, data in refused.items():
        with pytest.raises(InputError, match=cause):
            read(save(data, tmp_path / "a"))


@pytest.mark.parametrize("encode", [jpeg, jpeg_ls, lossless_jpeg, high_throughput_jpeg_2000])
def test_a_compressed_frame_that_is_cut_or_not_of_the_stated_size(tmp_path, encode):
    # As many pixels in another shape would otherwise pass, as stripes.
    with pytest.raises(InputError, match="damaged"):
        read(save(encode([scene()], Rows=WIDTH, Columns=HEIGHT), tmp_path / "a"))
    path = save(encode([scene()]), tmp_path / "a")
    os.truncate(path, path.stat().st_size - 500)
    with pytest.raises(InputError, match="cut short"):
        read(path)


@pytest.mark.parametrize(
    "raw",
    [
        {"PresentationIntentType": "FOR PROCESSING"},
        {"SOPClassUID": uid.DigitalMammographyXRayImageStorageForProcessing},
    ],
)
def test_raw_detector_counts_are_refused(tmp_path, raw):
    with pytest.raises(InputError, match="FOR PROCESSING: it holds raw detector counts"):
        open_recording([save(native(LEVELS, **TWELVE_BITS | raw), tmp_path / "a")])


def test_values_that_pydicom_dislikes_reach_no_log(tmp_path):
    path = save(native([scene()], SpecificCharacterSet="ISO_IR 100"), tmp_path / "a")
    path.write_bytes(path.read_bytes().replace(b"ISO_IR 100", b"NAME-4711 "))
    script = (
        "import logging, pathlib, sys; logging.basicConfig(level=0)\n"
        "from scopewise_media.stills import read_still\n"
        "print(read_still(pathlib.Path(sys.argv[1])).shape)"
    )
    run = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("(120, 160, 3)\n", "")


@pytest.mark.parametrize(
    ("elements", "side"),
    [
        ({"ImageLaterality": "L", "Laterality": "R"}, "left"),
        ({"ImageLaterality": "", "Laterality": "R"}, "right"),
        (
            {
                "SharedFunctionalGroupsSequence": groups(
                    FrameAnatomySequence={"FrameLaterality": "L"}
                )
            },
            "left",
        ),
        ({"ImageLaterality": "B"}, None),
        ({}, None),
    ],
)
def test_a_still_states_its_side(tmp_path, elements, side):
    path = save(native(LEVELS, **TWELVE_BITS | elements), tmp_path / "a")
    assert open_recording([path]).stated_sides == [side]
