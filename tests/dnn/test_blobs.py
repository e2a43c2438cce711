"""`blobFromImage`, against values recorded from OpenCV 4.14."""

import numpy as np
import pytest

import jcaffe
from jcaffe import dnn

BYTES = (np.arange(45).reshape(3, 5, 3) * 37 % 256).astype(np.uint8)
FLOATS = BYTES.astype(np.float32)

RECORDED = {
    "bytes": (BYTES, {}, [94, 115, 158, 132, 131, 136, 195, 153, 168, 125, 88, 190]),
    "floats": (FLOATS, {}, [94, 115.5, 158.5, 132, 131, 136.5, 195.5, 153, 168, 125.5, 88.5, 190]),
    "cropped bytes": (BYTES, {"crop": True}, [38, 157, 103, 77, 75, 50, 140, 114, 112, 87, 129, 103]),
    "cropped floats": (FLOATS, {"crop": True}, [38.5, 157, 103, 77.5, 75.5, 50, 140, 114.5, 112.5, 87, 129, 103.5]),
    "the mean follows the swap": (
        BYTES,
        {"scalefactor": 0.5, "mean": (1, 2, 3), "swapRB": True},
        [83.5, 62, 43.5, 94.5, 64.5, 67, 96.5, 75.5, 45.5, 56, 77.5, 64.5],
    ),
    "one mean is the first channel's": (BYTES, {"mean": 100}, [-6, 15, 58, 32, 131, 136, 195, 153, 168, 125, 88, 190]),
    "grey": (BYTES[..., 0], {"swapRB": True}, [94, 115, 158, 132]),
}


@pytest.mark.parametrize(("image", "options", "expected"), RECORDED.values(), ids=RECORDED)
def test_values_are_opencvs(image, options, expected):
    blob = dnn.blobFromImage(image, size=(2, 2), **options)

    np.testing.assert_allclose(blob, np.float32(expected).reshape(1, -1, 2, 2), atol=1e-4, strict=True)


def test_size_is_width_then_height_or_else_the_first_images():
    assert dnn.blobFromImage(BYTES, 1, (4, 2)).shape == (1, 3, 2, 4)
    assert dnn.blobFromImages([BYTES, BYTES[:2]]).shape == (2, 3, 3, 5)


def test_the_image_is_left_as_it_was():
    dnn.blobFromImage(image := FLOATS.copy(), 2, mean=(1, 2, 3))

    np.testing.assert_array_equal(image, FLOATS)


def test_bytes_can_stay_bytes():
    np.testing.assert_array_equal(dnn.blobFromImage(BYTES, ddepth=0)[0], BYTES.transpose(2, 0, 1), strict=True)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [(None, {}, "imread"), (BYTES[..., :2], {}, r"\(3, 5, 2\)"), (BYTES, {"ddepth": 0, "mean": 1}, "no mean")],
)
def test_what_makes_no_blob_is_refused(image, options, message):
    with pytest.raises(jcaffe.DataError, match=message):
        dnn.blobFromImage(image, **options)


@pytest.mark.parametrize(
    "options",
    [{"mean": FLOATS}, {"size": 300}, {"size": BYTES.shape}, {"size": (2.5, 2)}, {"scalefactor": (1, 2, 3)}],
    ids=["a mean image", "one size", "three sizes", "a fraction", "three factors"],
)
def test_an_argument_of_the_wrong_form_is_refused(options):
    with pytest.raises(jcaffe.DataError, match=f"{next(iter(options))} must be"):
        dnn.blobFromImage(BYTES, **options)
