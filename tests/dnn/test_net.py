"""`dnn.Net` has OpenCV 4's names, shapes and values."""

import numpy as np
import pytest

import jcaffe
from jcaffe import dnn
from tests.nets import CLASSIFIER, assert_close, conv, inputs, layer, model_of, normal
from tests.recorded import cases

X = normal(2, 3, 8, 8)


def read(*parts, weights=None):
    return dnn.readNetFromCaffe("".join(parts).encode(), weights and weights.read_bytes())


@pytest.fixture(scope="module")
def model():
    return model_of(CLASSIFIER)


@pytest.fixture
def weights(model, tmp_path):
    model.net.save_weights(path := tmp_path / "net.caffemodel", model.params, model.state)
    return path


@pytest.fixture
def net(weights):
    net = read(CLASSIFIER, weights=weights)
    net.setInput(X)
    return net


@pytest.mark.parametrize("case", cases("forks/detectionoutput_*", "forks/proposal_*", "forks/priorbox_[st][sw]*"))
def test_boxes_are_ordered_and_padded_as_opencv_recorded_them(case):
    net = dnn.readNetFromCaffe(case.folder / "net.prototxt")
    for name, array in case.arrays("in").items():
        net.setInput(array, name)

    case.check_outputs({"y": net.forward()})


def test_priors_are_clipped_by_default_and_keep_fractions_of_a_pixel():
    net = read(inputs(x=(1, 1, 1, 2)), layer("y", "PriorBox", "x x", "prior_box_param { min_size: 1.5 }"))
    net.setInput(np.zeros((1, 1, 1, 2)))

    assert net.forward()[0, 0].tolist() == [0, 0, 0.625, 1, 0.375, 0, 1, 1]


def test_layers_are_numbered_from_one_without_the_input(net):
    assert net.getLayerNames() == ("conv", "norm", "scale", "relu", "pool", "fc")
    assert (net.getLayerId("norm"), net.getLayerId("data"), net.getLayer(5).type) == (2, -1, "Pooling")
    assert (net.getUnconnectedOutLayersNames(), net.getUnconnectedOutLayers().tolist()) == (("fc",), [6])


def test_a_name_means_that_layers_own_result_even_in_place(net, model):
    first, last = net.forward(["conv", "relu"])

    assert_close([first, last], list(model(X, [model.net.graph["conv"].tops[0], "conv"]).values()))
    assert first.min() < 0 == last.min()


def test_the_result_is_the_last_layers_and_the_callers_to_change(net, model):
    net.forward()[...] = 0

    assert_close(net.forward(), model(X)["fc"])
    ticks, by_layer = net.getPerfProfile()
    assert (ticks > 0, by_layer.shape) == (True, (6,))


def test_repeated_names_several_tops_one_axis_and_silence_are_as_in_opencv():
    flat = layer("y", "Flatten", "x", "flatten_param { axis: 0 }")
    halves = layer("y", "Slice", "y", "slice_param { axis: 0 }", tops="a b")
    net = read(inputs(x=(1, 4)), flat, halves, layer("quiet", "Silence", "b", tops=""))
    net.setInput([[1, 2, 3, 4]], scalefactor=2, mean=(1, 1))

    assert net.getLayerNames() == ("y", "y_1", "quiet")
    assert [top.tolist() for top in net.forwardAndRetrieve(["y_1"])[0]] == [[[0], [2]], [[6], [8]]]
    assert net.forward().tolist() == [[6], [8]]


def test_blobs_have_opencvs_shapes_and_change_only_when_assigned(net):
    before = net.forward()
    weight, bias = net.getLayer("fc").blobs
    assert [blob.shape for blob in (weight, bias, net.getParam("conv", 1))] == [(5, 36), (1, 5), (4, 1)]

    bias += 1
    assert_close(net.forward(), before)
    net.setParam("fc", 1, bias)
    assert_close(net.forward(), before + 1)


def test_a_layer_that_the_file_lacks_runs_once_it_is_given_blobs(weights):
    net = read(CLASSIFIER, conv("sum", "pool", 1, "kernel_size: 1"), weights=weights)
    net.setInput(X)
    with pytest.raises(jcaffe.WeightsError, match=r'layer "sum".*no weights'):
        net.forward()

    net.getLayer(net.getLayerId("sum")).blobs = [np.ones((1, 4, 1, 1))]  # and so no bias

    assert_close(net.forward(), net.forward("pool").sum(1, keepdims=True))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda net: net.forward("pol"), 'Did you mean "pool"'),
        (lambda net: net.getLayer(-1), "numbered 1 to 6"),
        (lambda net: net.setInput(X, "image"), 'inputs are "data"'),
        (lambda net: net.setParam("fc", 0, np.zeros((36, 5))), r"shapes \[\(5, 36\)"),
        (lambda net: read(CLASSIFIER).forward("pool"), "no weights"),
        (lambda net: read(inputs(x=(1, 2)), layer("y", "TanH", "x")).forward(), 'needs the input "x"'),
    ],
)
def test_a_mistake_is_named(net, mistake, message):
    with pytest.raises(jcaffe.Error, match=message):
        mistake(net)


def test_another_nets_weights_are_refused(weights):
    with pytest.raises(jcaffe.WeightsError, match="another net's weights"):
        read(inputs(data=(1, 3, 8, 8)), conv("other", "data", 4), weights=weights)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("forward", [X], "setInput"),
        ("forward", [3], "a layer's name"),
        ("getParam", ["conv", 5], "has 2 blobs"),
        ("setInput", [X, "", 1.0, X[0]], "mean image"),
    ],
)
def test_an_argument_of_the_wrong_form_is_refused(net, method, arguments, message):
    with pytest.raises(jcaffe.DataError, match=message):
        getattr(net, method)(*arguments)
