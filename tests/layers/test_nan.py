"""Tests that layers which only compare values propagate a NaN in the data, where Caffe's hide it."""

import jax
import numpy as np
import pytest

import jcaffe
from tests.nets import KEY, inputs, layer, model_of, normal

NAN = np.nan
POOL = "pooling_param { pool: STOCHASTIC global_pooling: true }"


@pytest.mark.parametrize(
    ("kind", "bottoms", "settings", "expected"),
    [
        ("Threshold", "x", "", [1, NAN, 1, 0, 0, 1]),
        ("ArgMax", "x", "", [NAN, 2]),
        ("ArgMax", "x", "argmax_param { top_k: 2 axis: 3 out_max_val: true }", [NAN, NAN, 2, 0]),
        ("Accuracy", "x label", "accuracy_param { axis: 3 top_k: 2 }", [NAN]),
        ("Accuracy", "x label", "accuracy_param { axis: 3 ignore_label: 0 }", [1]),
        ("AccuracyBinary", "x ones", "", [NAN]),
        ("ContrastiveLoss", "ones ones unknown", "", [NAN]),
        ("Pooling", "x", POOL, [NAN, 2]),
        ("ReLU6", "x", "", [3, NAN, 1, 0, 0, 2]),
        ("Clip", "x", "clip_param { min: 0 max: 1 }", [1, NAN, 1, 0, 0, 1]),
        ("Dropout", "x", "dropout_param { dropout_ratio: 0.9999 }", [0, NAN, 0, 0, 0, 0]),
    ],
)
@pytest.mark.parametrize("sign", [1, -1], ids=["nan", "negative nan"])
def test_a_nan_is_kept(kind, bottoms, settings, expected, sign):
    x = np.float32([3, np.copysign(NAN, sign), 1, 0, 0, 2]).reshape(2, 1, 1, 3)
    values = {"x": x, "ones": np.ones_like(x), "label": np.float32([0, 2]), "unknown": np.float32([NAN, 1])}
    shapes = {name: each.shape for name, each in values.items()}
    model = model_of(inputs(**shapes), layer("y", kind, bottoms, settings), phase="train")

    np.testing.assert_array_equal(model(values, "y", KEY)["y"].ravel(), expected, equal_nan=True)


SELECTING = {
    "Filter": ({"rows": (2, 3), "selector": (2,)}, "", "selector"),
    "DetectionOutput": (
        {"offsets": (2, 8), "scores": (2, 4), "priors": (1, 2, 8)},
        "detection_output_param { num_classes: 2 }",
        "scores",
    ),
    "YoloDetectionOutput": (
        {"grid": (2, 6, 2, 2)},
        "yolo_detection_output_param { num_classes: 1 num_box: 1 biases: [1, 1] }",
        "grid",
    ),
    "Proposal": ({"scores": (2, 18, 2, 2), "offsets": (2, 36, 2, 2), "sizes": (1, 3)}, "", "offsets"),
    "ROIPooling": ({"map": (1, 2, 4, 4), "regions": (2, 5)}, "roi_pooling_param { pooled_size: 2 }", "regions"),
}


@pytest.mark.parametrize("kind", SELECTING)
def test_a_nan_that_would_decide_what_is_kept_is_a_fault(kind):
    shapes, settings, propagate_nan = SELECTING[kind]
    model = model_of(inputs(**shapes), layer("y", kind, " ".join(shapes), settings))
    values = {name: abs(normal(*shape)) % 1 for name, shape in shapes.items()}
    values[propagate_nan].flat[-1] = NAN

    with pytest.raises(jcaffe.DataError, match=r'"y".*there is a NaN in.*sample 1'):
        model(values)


def test_under_jit_detections_from_a_nan_raise_when_they_are_read():
    shapes, settings, _ = SELECTING["DetectionOutput"]
    model = model_of(inputs(**shapes), layer("y", "DetectionOutput", " ".join(shapes), settings))

    found = jax.jit(model.__call__)({name: np.full(shape, NAN) for name, shape in shapes.items()})["y"]

    with pytest.raises(jcaffe.DataError, match="there is a NaN in"):
        np.asarray(found)
