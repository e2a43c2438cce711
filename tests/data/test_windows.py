"""WindowData fills its batches, resumes, scores and refuses. `test_recorded_feeds` holds its pixels to Caffe's."""

from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import jcaffe
from tests.nets import layer
from tests.stores import compiled, data_layer, in_tmp_path, noise  # noqa: F401

WINDOWS = "# 0\na cat.png\n3\n9\n12\n4\n1 0.9 0 0 5 5\n2 0.6 3 2 11 8\n2 0.1 4 4 6 6\n0 0 1 1 2 8\n"


@pytest.fixture(autouse=True)
def _files(in_tmp_path):  # noqa: F811
    Image.fromarray(noise(9, 12, 3)).save("a cat.png")
    Path("windows.txt").write_text(WINDOWS)


def source(own="", transform="crop_size: 4 mirror: true"):
    param = f'window_data_param {{ source: "windows.txt" batch_size: 7 {own} }}'
    return data_layer("WindowData", f"{param} transform_param {{ {transform} }}")


def batch(text, **options):
    with compiled(text).batches(**options) as batches:
        return next(batches)


@pytest.mark.parametrize(("fraction", "objects"), [(0, 0), (0.25, 1), (0.5, 3), (1, 7)])
def test_objects_fill_the_end_of_a_batch(fraction, objects):
    is_object = batch(source(f"fg_fraction: {fraction}"))["label"] > 0

    assert is_object.tolist() == [False] * (7 - objects) + [True] * objects


def test_a_batch_depends_on_the_seed_and_its_number_alone():
    with compiled(source()).batches() as batches:
        first, second = next(batches), next(batches)

    np.testing.assert_array_equal(batch(source(), start=1)["data"], second["data"])
    assert (first["data"] != second["data"]).any()
    assert (first["data"] != batch(source(), seed=1)["data"]).any()


def test_a_row_is_traced_to_its_window():
    with compiled(source("fg_fraction: 1")).batches(start=3) as batches:
        labels = next(batches)["label"]

        assert [batches.record(3, row) for row in range(7)] == [
            f"windows.txt:1 (a cat.png), window {label:.0f}" for label in labels
        ]


def test_evaluate_scores_each_window_once():
    text = source() + layer("x", "InnerProduct", "data", "inner_product_param { num_output: 3 }")
    net = compiled(text + layer("accuracy", "Accuracy", "x label"))

    scores = jcaffe.evaluate(jcaffe.Model(net, *net.init(jax.random.key(0))))

    assert scores.confusion.sum(1).tolist() == [2, 1, 1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("# 0\n", "", r"txt:1: expected \"# 0\""),
        ("\n4\n", "\n5\n", "txt:1: a cat.png is said to have 5 windows, not 4"),
        ("3 2 11 8", "3 2 11", "txt:8: expected a window"),
        ("3 2 11 8", "3 2 10.5 8", "txt:8: expected a window"),
        ("3 2 11 8", "3 2 2 8", "txt:8: expected a window"),
        ("0.6", "nan", "txt:8: expected a window"),
        ("2 0.6", "0 0.6", r"txt:1 \(a cat.png\), window 2: .* at least 1"),
        ("0 0 5 5\n2 0.6", "0 0 12 5\n2 0.4", r"window 1: the window \[0, 0, 12, 5\] is not within the image"),
        ("0.9 0 0 5 5\n2 0.6", "0 0 0 5 5\n2 0", "no window has an overlap of at least fg_threshold"),
        ("a cat", "a dog", r"txt:1 \(a dog.png\), window \d: a dog.png"),
    ],
)
def test_a_bad_window_file_is_named(old, new, message):
    Path("windows.txt").write_text(WINDOWS.replace(old, new))

    with pytest.raises(jcaffe.DataError, match=message):
        batch(source())


@pytest.mark.parametrize(
    ("own", "transform", "message"),
    [
        ("", "", "crop_size"),
        ("context_pad: 2", "crop_size: 4", "context_pad is 2"),
        ('crop_mode: "squash"', "crop_size: 4", "crop_mode"),
        ("fg_fraction: 25", "crop_size: 4", "fg_fraction is 25"),
        ("", "crop_size: 4 scale: 0.5", "Move it into window_data_param"),
    ],
)
def test_a_bad_setting_is_named(own, transform, message):
    with pytest.raises(jcaffe.DefinitionError, match=message):
        compiled(source(own, transform))
