import io
import struct

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import jcaffe
from jcaffe.data.images import decode_image, resize
from tests.stores import noise, png


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def flat(mode, colour, kind, **options):
    return saved(Image.new(mode, (8, 8), colour), kind, **options)


def png_chunk(name, data):
    (info := PngImagePlugin.PngInfo()).add(name, data)
    return info


FILES = {
    "grey": flat("L", 77, "JPEG", quality=100),
    "alpha": flat("RGBA", (200, 30, 90, 100), "PNG"),
    "grey alpha": flat("LA", (77, 100), "PNG"),
    "alpha tiff": flat("RGBA", (200, 30, 90, 100), "TIFF"),
    "palette": flat("P", (200, 30, 90), "PNG", transparency=b"\x40"),
    "16 bits": flat("I;16", 40_000, "PNG"),
    "cmyk": flat("CMYK", (200, 30, 90, 60), "JPEG", quality=100),
    "cmyk tiff": flat("CMYK", (200, 30, 90, 60), "TIFF"),
    "srgb": flat("RGB", (200, 30, 90), "PNG", pnginfo=png_chunk(b"sRGB", b"\0")),
    "gamma": flat("RGB", (200, 30, 90), "PNG", pnginfo=png_chunk(b"gAMA", struct.pack(">I", 55_000))),
}
# Blue, green and red, and then grey, from OpenCV 4.14.
OPENCV = {
    "grey": [77, 77, 77, 77],
    "alpha": [90, 30, 200, 87],
    "grey alpha": [77, 77, 77, 77],
    "alpha tiff": [35, 12, 78, 34],
    "palette": [90, 30, 200, 87],
    "16 bits": [156, 156, 156, 156],
    "cmyk": [127, 173, 43, 129],
    "cmyk tiff": [126, 172, 42, 128],
    "srgb": [90, 30, 200, 120],
    "gamma": [90, 30, 200, 111],
}


@pytest.mark.parametrize("name", FILES)
def test_an_image_of_any_kind_has_opencvs_values(name):
    found = np.concatenate([decode_image(FILES[name], colour) for colour in (True, False)], axis=2)

    assert np.unique(found.reshape(64, 4), axis=0).tolist() == [OPENCV[name]]


@pytest.mark.parametrize(
    ("orientation", "rows"),
    list(enumerate(["12 34", "12 34", "21 43", "43 21", "34 12", "13 24", "31 42", "42 31", "24 13", "12 34"])),
)
def test_exif_turns_an_image_unless_it_is_wanted_as_stored(orientation, rows):
    (exif := Image.Exif())[274] = orientation
    data = saved(Image.fromarray(np.uint8([[1, 2], [3, 4]])), "PNG", exif=exif)

    assert decode_image(data)[:, :, 0].tolist() == [list(map(int, row)) for row in rows.split()]
    assert decode_image(data, None)[:, :, 0].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    "options", [{"xmp": b'<rdf:Description tiff:Orientation="6"/>'}, {"exif": b"Exif\0\0damaged"}], ids=["xmp", "bad"]
)
def test_nothing_else_turns_it(options):
    assert decode_image(saved(Image.new("L", (3, 2)), "JPEG", **options)).shape == (2, 3, 3)


@pytest.mark.parametrize("side", [9000, 60_000])
def test_a_small_file_that_declares_a_huge_image_is_refused(side):
    data = FILES["grey"].replace(struct.pack(">BHH", 8, 8, 8), struct.pack(">BHH", 8, side, side), 1)

    with pytest.raises(jcaffe.DataError, match="pixels"):
        decode_image(data)


def test_resizing_has_opencvs_values():
    image = np.uint8([[0, 255, 7, 90], [200, 13, 250, 31], [99, 1, 180, 77], [5, 66, 3, 254], [128, 127, 9, 40]])
    shrunk, grown = resize(image[:, :, None], 2, 3), resize(image[:2, :2, None], 4, 3)

    assert shrunk[:, :, 0].tolist() == [[137, 131, 70], [43, 43, 168]]
    assert grown[:, :, 0].tolist() == [[0, 127, 255], [50, 122, 195], [150, 112, 74], [200, 106, 13]]


def test_a_huge_new_size_is_refused():
    with pytest.raises(jcaffe.DataError, match="limit"):
        resize(decode_image(png(noise(2, 2))), 10**5, 10**5)


def test_postscript_is_no_image():
    with pytest.raises(jcaffe.DataError, match="format is not known"):
        decode_image(flat("L", 0, "EPS"))


@pytest.mark.parametrize(
    ("data", "opencvs"),
    [
        (b"P5 2 1 # labels\n20\n\x03\x14", [3, 20]),
        (b"P5 2 1 1023\n\x02\xf0\x00\x4f", [2, 0]),
        (b"P6 1 1 65535\n\x01\xff\x02\xff\x03\xff", [3, 2, 1]),
        (b"P2 2 1 100\n9 53\n", [22, 135]),
        (b"P3 1 1 1023\n752 79 392\n", [1, 0, 2]),
    ],
    ids=["labels", "10 bits", "16 bits", "text", "10 bits as text"],
)
def test_a_pgm_or_ppm_of_any_maximum_has_opencvs_values(data, opencvs):
    assert decode_image(data, None).ravel().tolist() == opencvs


def test_a_tiff_in_lab_is_refused():
    with pytest.raises(jcaffe.DataError, match="Lab"):
        decode_image(flat("LAB", (200, 30, 90), "TIFF"))


@pytest.mark.parametrize(("mode", "kind", "channels"), [("L", "GIF", 3), ("CMYK", "TIFF", 4)])
def test_an_image_as_stored_has_opencvs_channels(mode, kind, channels):
    assert decode_image(flat(mode, 9, kind), None).shape[2] == channels
