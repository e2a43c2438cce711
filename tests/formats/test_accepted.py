"""Odd input that Caffe 1.0 takes, with the values that it gives."""

from pathlib import Path

import numpy as np
import pytest

import jcaffe
from tests.nets import compiled, inputs, layer, model_of
from tests.stores import data_layer, in_tmp_path, noise, png  # noqa: F401

RELU = layer("y", "ReLU", "x")


@pytest.mark.parametrize(
    "header",
    [
        'input: "x" input_dim: [9, 9, 9, 9] input_shape { dim: [1, 2, 3, 4] }',
        'input: "x" input_dim: [1, 2, 3, 4, 9, 9, 9, 9]',
        'input: "x" input_shape { dim: [1, 2, 3, 4] } input_shape { dim: 9 }',
        "input_dim: [9, 9, 9]" + inputs(x=(1, 2, 3, 4)),
        'input: "x"' + inputs(x=(1, 2, 3, 4)),
        "# \x01\n" + inputs(x=(1, 2, 3, 4)),
    ],
    ids=["both forms", "spare dims", "spare shape", "dims of no input", "named twice", "control character"],
)
def test_leftovers_in_the_header_do_not_change_the_input(header):
    Path("net.prototxt").write_text(header + RELU)

    assert jcaffe.compile("net.prototxt").graph.edge("y").shape == (1, 2, 3, 4)


def test_five_input_dims_are_refused_because_caffe_drops_the_last():
    with pytest.raises(jcaffe.DefinitionError, match="input_shape"):
        compiled('input: "x" input_dim: [1, 2, 3, 4, 5]', RELU)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (layer("y", "Power", "x", "power_param { shift: - 1 }"), 2),
        (layer("y", "Exp", "x", "exp_param { base: 1 }"), 1),
        (layer("y", "Scale", "x x", 'scale_param { axis: 0 filler { type: "unused" } }'), 9),
    ],
    ids=["space after a minus", "base 1", "unused filler"],
)
def test_odd_settings_give_caffes_values(text, expected):
    assert model_of(inputs(x=(1,)), text)(np.float32([3]))["y"] == expected


def test_a_list_needs_labels_only_if_a_layer_reads_them():
    Path("a b.png").write_bytes(png(noise(2, 2)))
    Path("list.txt").write_text("a b.png\n")
    source = data_layer("ImageData", 'image_data_param { source: "list.txt" }')

    with compiled(source, layer("quiet", "Silence", "label", tops="")).batches() as batches:
        assert next(batches)["data"].shape == (1, 3, 2, 2)
    with pytest.raises(jcaffe.DataError, match=r"list\.txt:1: expected an image and a whole number"):
        compiled(source, layer("y", "ReLU", "label")).batches()


@pytest.mark.parametrize(
    ("shape", "dialect", "expected"),
    [((2, 2), None, 1), ((2, 2), "ocnn", 2), ((2, 1, 2, 1), None, 2), ((2, 1, 2, 1), "caffe", 1)],
)
def test_a_euclidean_loss_heeds_its_normalization_only_in_a_net_of_ocnn(shape, dialect, expected):
    loss = layer("y", "EuclideanLoss", "a b", "loss_param { normalization: NONE }")
    model = model_of(inputs(a=shape, b=shape), loss, dialect=dialect)

    assert model({"a": np.ones(shape), "b": np.zeros(shape)})["y"] == expected
