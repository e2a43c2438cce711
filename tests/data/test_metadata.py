"""Metadata, however large or damaged, changes no pixel and refuses no image. OpenCV 4 reads each of these files."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import jcaffe
from jcaffe.data.images import decode_image
from tests.stores import noise

pytestmark = pytest.mark.filterwarnings("error")


def saved(kind, **options):
    Image.fromarray(noise(16, 24, 3)).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


PNG, JPEG = saved("PNG"), saved("JPEG")


@pytest.mark.parametrize("at", [33, -12], ids=["before the pixels", "after them"])
@pytest.mark.parametrize(
    ("kind", "contents", "damage"),
    [
        (b"zTXt", b"xmp\0\0" + zlib.compress(bytes(2**21)), 0),
        (b"iCCP", b"icc\0\0" + zlib.compress(bytes(2**21)), 0),
        (b"tEXt", b"Comment\0hi", 1),
        (b"gAMA", struct.pack(">I", 45455), 1),
        *((kind, b"\1", 0) for kind in (b"gAMA", b"pHYs", b"tRNS", b"eXIf", b"acTL")),
    ],
    ids=["large text", "large profile", "bad checksum", "bad gamma", "gAMA", "pHYs", "tRNS", "eXIf", "acTL"],
)
def test_a_pngs_chunks(kind, contents, damage, at):
    chunk = struct.pack(">I", len(contents)) + kind + contents + struct.pack(">I", zlib.crc32(kind + contents) ^ damage)

    for colour in (None, False):
        np.testing.assert_array_equal(decode_image(PNG[:at] + chunk + PNG[at:], colour), decode_image(PNG, colour))


def with_segment(marker, contents):
    return JPEG[:20] + struct.pack(">BBH", 0xFF, marker, len(contents) + 2) + contents + JPEG[20:]


@pytest.mark.parametrize(
    ("marker", "contents"),
    [(0xE0, b"JFIF\0"), (0xE1, b"Exif\0\0junk"), (0xE2, b"ICC_PROFILE\0"), (0xE2, b"MPF\0junk"), (0xEE, b"Adobe")],
)
def test_a_jpegs_segments(marker, contents):
    np.testing.assert_array_equal(decode_image(with_segment(marker, contents)), decode_image(JPEG))


def test_an_orientation_counts_beside_a_damaged_entry():
    entries = struct.pack(">HHIHH", 274, 3, 1, 3, 0) + struct.pack(">HHII", 282, 5, 2**30, 2**30)
    turned = decode_image(with_segment(0xE1, b"Exif\0\0MM\0*\0\0\0\10\0\3" + entries))

    np.testing.assert_array_equal(turned, decode_image(JPEG)[::-1, ::-1])


def test_a_jpeg_may_lack_its_end_marker_but_no_pixels():
    np.testing.assert_array_equal(decode_image(JPEG[:-2]), decode_image(JPEG))
    for missing in (8, 200):
        with pytest.raises(jcaffe.DataError, match="truncated"):
            decode_image(JPEG[:-missing])


@pytest.mark.parametrize(("tag", "kind", "count"), [(270, 2, 99), (700, 4, 1), (34665, 4, 1)])
def test_a_tiffs_tags(tag, kind, count):
    tiff = saved("TIFF", tiffinfo={269: "a"})
    at = tiff.index(struct.pack("<HH", 269, 2))

    damaged = tiff[:at] + struct.pack("<HHII", tag, kind, count, 2**24) + tiff[at + 12 :]

    np.testing.assert_array_equal(decode_image(damaged), decode_image(PNG))


@pytest.mark.parametrize(
    ("tag", "count", "is_turned"), [(271, 9, False), (271, 4, True), (282, 1, False), (315, 9, True)]
)
def test_an_earlier_entry_that_points_outside_hides_the_orientation_as_in_opencv(tag, count, is_turned):
    entries = struct.pack(">HHII", tag, 2, count, 5000) + struct.pack(">HHIHH", 274, 3, 1, 3, 0)
    found = decode_image(with_segment(0xE1, b"Exif\0\0MM\0*\0\0\0\10\0\2" + entries))

    np.testing.assert_array_equal(found, decode_image(JPEG)[::-1, ::-1] if is_turned else decode_image(JPEG))
