"""A Crop with no settings, which is Caffe 1.0's or HED's."""

import numpy as np
import pytest

import jcaffe
from tests.nets import KEY, compiled, conv, inputs, layer, model_of

OLD_INPUT, INPUT = 'input: "x" input_dim: [1, 1, 16, 16]\n', inputs(x=(1, 1, 16, 16))


def up(name, bottom, kernel=4):
    return layer(
        name, "Deconvolution", bottom, f"convolution_param {{ num_output: 1 kernel_size: {kernel} stride: 2 }}"
    )


def pool(name, bottom):
    return layer(name, "Pooling", bottom, "pooling_param { kernel_size: 2 stride: 2 }")


def hourglass(pad, kernel=4):
    down = conv("c", "x", 1, f"kernel_size: 3 pad: {pad}") + layer("relu", "ReLU", "c", tops="c") + pool("pool", "c")
    return down + up("up", "pool", kernel) + layer("y", "Crop", "up x")


@pytest.mark.parametrize("source", [OLD_INPUT, INPUT], ids=["net-level input", "Input layer"])
@pytest.mark.parametrize(
    ("pad", "dialect", "offsets"),
    [(1, None, (0,)), (2, None, (0,)), (35, None, (35, 35)), (35, "caffe", (0,)), (1, "hed", (1, 1))],
)
def test_it_crops_at_0_unless_padding_beyond_the_kernel_or_the_caller_says_hed(source, pad, dialect, offsets):
    assert compiled(source, hourglass(pad), dialect=dialect).graph["y"].layer.offsets == offsets


def test_in_an_fcn_a_crop_between_two_padded_branches_lines_them_up_too():
    down = conv("c", "x", 1, "kernel_size: 3 pad: 20") + pool("p1", "c") + pool("p2", "p1") + conv("fc", "p2", 1)
    fuse = up("u2", "fc") + layer("skip", "Crop", "p1 u2") + layer("sum", "Eltwise", "u2 skip")

    graph = compiled(INPUT, down, fuse, up("u1", "sum"), layer("y", "Crop", "u1 x")).graph

    assert (graph["skip"].layer.offsets, graph["y"].layer.offsets) == ((1, 1), (18, 18))


def test_a_net_with_a_crop_param_is_caffes():
    net = compiled(INPUT, hourglass(35), layer("z", "Crop", "up x", "crop_param { offset: 35 }"))

    assert net.graph["y"].layer.offsets == (0,)


def test_heds_crop_refuses_bottoms_that_lie_half_a_cell_apart():
    with pytest.raises(jcaffe.DefinitionError, match=r'layer "y".*crop_param'):
        compiled(INPUT, hourglass(1, kernel=3), dialect="hed")


@pytest.mark.parametrize(("pad", "dialect"), [(35, "caffe"), (1, "hed")])
def test_a_saved_net_keeps_its_dialect(pad, dialect, tmp_path):
    net = compiled(INPUT, hourglass(pad), dialect=dialect)
    net.save_weights(tmp_path / "net.caffemodel", *net.init(KEY))

    assert jcaffe.compile(tmp_path / "net.caffemodel").graph["y"].layer == net.graph["y"].layer


@pytest.mark.parametrize(
    ("pad", "settings", "options", "balances"),
    [
        (35, "", {}, True),
        (100, "", {}, False),
        (1, "", {}, False),
        (1, "", {"dialect": "hed"}, True),
        (35, "", {"dialect": "fcn"}, False),
        (35, "loss_param { balance_classes: false }", {}, False),
    ],
)
def test_heds_loss_balances_the_classes_of_each_image(pad, settings, options, balances):
    parts = inputs(data=(2, 1, 2, 2), label=(2, 1, 2, 2)), conv("c", "data", 1, f"kernel_size: 3 pad: {pad}")
    parts += layer("up", "Crop", "c data"), layer("loss", "SigmoidCrossEntropyLoss", "up label", settings)
    logits, labels = np.float32([[1, -2, 0, 3], [2, 2, -1, 0]]), np.float32([[1, 0, 0, 0], [1, 1, 0, 0]])

    loss = model_of(*parts, **options)({"up": logits.reshape(2, 1, 2, 2), "label": labels.reshape(2, 1, 2, 2)})["loss"]

    weights = np.float32([[0.75, 0.25, 0.25, 0.25], [0.5] * 4]) if balances else 1
    assert loss == pytest.approx((weights * np.logaddexp(0, logits * (1 - 2 * labels))).sum() / 2)
