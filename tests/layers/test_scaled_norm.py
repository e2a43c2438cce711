"""Tests the forks' batch normalisations, and the ways in which their blobs are stored."""

import numpy as np
import pytest

import jcaffe
from jcaffe.formats import schema
from jcaffe.netspec import L
from tests.nets import KEY, assert_close, compiled, conv, inputs, layer, normal

X = normal(4, 3, 2, 2)
MEAN, VARIANCE, WEIGHT, BIAS = np.float32([[1, 2, 3], [4, 0.25, 1], [2, -1, 0.5], [0, 1, -1]])
SEVEN = np.float32([7])


def normalised(mean, variance, eps=1e-5):
    return np.moveaxis((np.moveaxis(X, 1, -1) - mean) / np.sqrt(variance + eps) * WEIGHT + BIAS, -1, 1)


def stored(path, arrays, shape=(-1,), raw=None):
    net = schema.NetParameter()
    blobs = net.layer.add(name="y").blobs
    for array in arrays:
        blob = blobs.add(shape=schema.BlobShape(dim=array.reshape(shape).shape))
        if raw:
            blob.raw_data, blob.raw_data_type = array.astype(raw).tobytes(), ["f8", "f4", "f2"].index(raw)
        else:
            blob.data.extend(array)
    path.write_bytes(net.SerializeToString())
    return path


SEGNET, PSPNET, NVCAFFE = (WEIGHT, BIAS), (WEIGHT, BIAS, MEAN, VARIANCE), (MEAN, VARIANCE, SEVEN, WEIGHT, BIAS)
BY_STORED, BY_BATCH = normalised(MEAN, VARIANCE), normalised(X.mean((0, 2, 3)), X.var((0, 2, 3)), 1e-9)


@pytest.mark.parametrize(
    ("kind", "settings", "arrays", "form", "expected"),
    [
        ("BN", "bn_param { bn_mode: INFERENCE }", SEGNET, {"shape": (1, -1, 1, 1)}, normalised(0, 1, 0)),
        ("BN", "bn_param { shift_filler {} }", SEGNET, {"shape": (1, -1, 1, 1)}, BY_BATCH),
        ("BN", "bn_param { frozen: true }", PSPNET, {"shape": (1, -1)}, BY_STORED),
        ("BN", "", PSPNET, {"shape": (1, -1, 1, 1)}, BY_STORED),
        ("BN", "", SEGNET, {}, BY_BATCH),
        ("BatchNorm", "batch_norm_param { scale_bias: true eps: 0 }", NVCAFFE, {"raw": "f2"}, BY_STORED),
        ("BatchNorm", "batch_norm_param { scale_filler {} }", NVCAFFE, {"raw": "f8"}, BY_STORED),
        ("BatchNorm", "", NVCAFFE, {"raw": "f4"}, BY_STORED),
        ("BatchNorm", "", (*PSPNET, SEVEN), {"shape": (1, -1, 1, 1)}, BY_STORED),
        ("BatchNorm", "batch_norm_param { use_weight_bias: true }", NVCAFFE, {}, normalised(MEAN / 7, VARIANCE / 7)),
    ],
    ids=[
        "SegNet",
        "SegNet learning",
        "TSN",
        "four blobs",
        "two blobs",
        "half",
        "double",
        "five",
        "NVCaffe 0.15",
        "Intel",
    ],
)
def test_each_forks_blobs_mean_what_they_mean_there(tmp_path, kind, settings, arrays, form, expected):
    weights = stored(tmp_path / "w.caffemodel", arrays, **form)
    definition = jcaffe.parse_net(inputs(x=X.shape) + layer("y", kind, "x", settings))

    assert_close(jcaffe.load(definition, weights)(X)["y"], expected)


@pytest.mark.parametrize("settings", ["", "bn_param { bn_mode: LEARN frozen: true }"], ids=["neither", "both"])
def test_a_bn_that_could_be_either_is_refused(settings):
    with pytest.raises(jcaffe.DefinitionError, match=r"SegNet.*PSPNet"):
        compiled(inputs(x=X.shape), layer("y", "BN", "x", settings))


def test_training_keeps_moving_averages_unless_frozen():
    def step(settings):
        net = compiled(inputs(x=X.shape), layer("y", "BN", "x", f"bn_param {{ {settings} }}"), phase="train")
        params, state = net.init(KEY)
        state["y"]["variance"] = np.ones((1, 3, 1, 1), np.float32)
        return params, net.apply(params, state, X)[1]["y"]["variance"].ravel()

    assert_close(step("momentum: 0.75")[1], 0.75 + X.var((0, 2, 3)) / 4)
    assert_close(step("frozen: true"), ({}, np.ones(3)))


def test_folding_into_a_convolution_changes_nothing():
    text = inputs(x=X.shape) + conv("c", "x", 3, "kernel_size: 1")
    net = compiled(text, layer("y", "BatchNorm", "c", "batch_norm_param { scale_bias: true }"))
    params, state = net.init(KEY)
    params["y"], state["y"] = {"weight": WEIGHT, "bias": BIAS}, {"mean": MEAN, "variance": VARIANCE, "factor": SEVEN}
    model = jcaffe.Model(net, params, state)

    assert_close(model(X)["y"], model(X, ["c", "y"])["y"])


@pytest.mark.parametrize(
    "top",
    [
        lambda x: L.BN(x, momentum=0.5),
        lambda x: L.BN(x, bn_mode="INFERENCE"),
        lambda x: L.BatchNorm(x, scale_bias=True),
        lambda x: L.Normalize(L.ReLU6(x, negative_slope=0.1), channel_shared=False),
    ],
)
def test_a_netspec_builds_and_freezes_them(top):
    n = jcaffe.NetSpec()
    n.y = top(L.Input(shape=X.shape))
    n.freeze()
    net = jcaffe.compile(n, phase="train")
    params, state = net.init(KEY)

    assert net.graph["y"].slots
    assert not any(each.lr_mult for blobs in net.graph.multipliers.values() for each in blobs.values())
    assert_close(net.apply(params, state, X)[1], state)
