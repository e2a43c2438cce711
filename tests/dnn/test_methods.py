"""Each method of OpenCV 4.14's `Net` works, or is refused by name."""

from pathlib import Path

import numpy as np
import pytest

import jcaffe
from jcaffe import dnn
from tests.nets import assert_close, conv, inputs, layer, normal

SHAPE = (1, 3, 8, 8)
TEXT = (
    inputs(data=SHAPE)
    + conv("c", "data", 4)
    + layer("r", "ReLU", "c", tops="c")
    + layer("p", "Pooling", "c", "pooling_param { kernel_size: 2 stride: 2 }")
    + layer("s", "Softmax", "p")
)

WORKING = {
    "dump": lambda net: net.dump().startswith("digraph") and "Softmax" in net.dump(),
    "dumpToFile": lambda net: net.dumpToFile("net.dot") or Path("net.dot").read_text("utf-8") == net.dump(),
    "empty": lambda net: dnn.Net().empty() and not net.empty(),
    "enableFusion": lambda net: net.enableFusion(False) or net.forward("p").max() == 28,
    "enableWinograd": lambda net: net.enableWinograd(False) or net.forward("p").max() == 28,
    "forward": lambda net: net.forward(None, "p")[0].max() == net.forward(outputName="p").max() == 28,
    "forwardAndRetrieve": lambda net: net.forwardAndRetrieve(["p"])[0][0].shape == (1, 4, 3, 3),
    "getFLOPS": lambda net: (net.getFLOPS(SHAPE), net.getFLOPS(1, [SHAPE])) == (8352, 7920),
    "getLayer": lambda net: (
        (net.getLayer(0).outputNameToIndex("data"), net.getLayer(layerName="r").type) == (0, "ReLU")
    ),
    "getLayerId": lambda net: (net.getLayerId("_input"), net.getLayerId("p")) == (0, 3),
    "getLayerNames": lambda net: net.getLayerNames() == ("c", "r", "p", "s"),
    "getLayerTypes": lambda net: (
        net.getLayerTypes() == ("Convolution", "Pooling", "ReLU", "Softmax", "__NetInputLayer__")
    ),
    "getLayersCount": lambda net: net.getLayersCount("ReLU") == 1,
    "getLayersShapes": lambda net: [tops[0][3] for tops in net.getLayersShapes((1, 3, 8, 10))[2]] == [10, 8, 8, 4, 4],
    "getMemoryConsumption": lambda net: net.getMemoryConsumption(SHAPE) == (448, 2208),
    "getParam": lambda net: net.getParam("c", 1).shape == (4, 1),
    "getPerfProfile": lambda net: net.getPerfProfile()[1].shape == (4,),
    "getUnconnectedOutLayers": lambda net: net.getUnconnectedOutLayers().tolist() == [4],
    "getUnconnectedOutLayersNames": lambda net: net.getUnconnectedOutLayersNames() == ("s",),
    "registerOutput": lambda net: net.registerOutput("o", 3, 0) == 5 and net.forward().max() == 28,
    "setHalideScheduler": lambda net: net.setHalideScheduler("schedule.yml") or net.forward("p").max() == 28,
    "setInput": lambda net: net.setInput(np.ones(SHAPE), "data", 2.0) or net.forward("p").max() == 55,
    "setInputShape": lambda net: net.setInputShape("data", (1, 3, 4, 4)) or dnn.Model(net)._size == (4, 4),
    "setInputsNames": lambda net: (
        net.setInputsNames(["x"]) or net.setInput(np.zeros(SHAPE), "x") or net.forward("p").max() == 1
    ),
    "setParam": lambda net: net.setParam("c", 1, np.zeros(4)) or net.forward("p").max() == 27,
    "setPreferableBackend": lambda net: net.setPreferableBackend(dnn.DNN_BACKEND_CUDA) or net.forward("p").max() == 28,
    "setPreferableTarget": lambda net: net.setPreferableTarget(dnn.DNN_TARGET_CUDA) or net.forward("p").max() == 28,
}
REFUSED = (
    *("addLayer", "addLayerToPrev", "connect", "dumpToPbtxt", "forwardAsync"),
    *("getInputDetails", "getOutputDetails", "quantize", "readFromModelOptimizer"),
)


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = dnn.readNetFromCaffe(TEXT.encode())
    net.getLayer("c").blobs = [np.ones((4, 3, 3, 3)), np.ones(4)]
    net.setInput(np.ones(SHAPE))
    return net


def test_the_lists_hold_every_method():
    assert sorted([*WORKING, *REFUSED]) == [name for name in dir(dnn.Net) if not name.startswith("_")]


@pytest.mark.parametrize("name", WORKING)
def test_a_method_works(net, name):
    assert WORKING[name](net)


@pytest.mark.parametrize("name", REFUSED)
def test_a_method_is_refused_by_name(net, name):
    with pytest.raises(jcaffe.Error, match=rf"Net\.{name}\b"):
        getattr(net, name)()


def test_without_winograd_a_huge_value_spoils_only_the_outputs_that_read_it():
    net = dnn.readNetFromCaffe((inputs(data=(1, 64, 28, 28)) + conv("c", "data", 64, "kernel_size: 3 pad: 1")).encode())
    net.getLayer("c").blobs = [normal(64, 64, 3, 3)]
    net.setInput(x := normal(1, 64, 28, 28))
    clean = net.forward()
    x[0, 0, 1, 1] = 1e12

    net.enableWinograd(False)
    net.setInput(x)

    assert_close(net.forward()[:, :, 3:], clean[:, :, 3:], 1e-4)


@pytest.mark.parametrize("sizes", ["", "input_dim: [1, 1, 1, 1]", "input_shape { dim: [-1, 3, 0, 0] }"])
def test_declared_sizes_may_be_placeholders(sizes):
    text = (
        f'input: "data" {sizes}'
        + conv("c", "data", 1)
        + layer("y", "InnerProduct", "c", "inner_product_param { num_output: 1 }")
    )
    net = dnn.readNetFromCaffe(text.encode())
    net.getLayer("c").blobs, net.getLayer("y").blobs = [np.ones((1, 3, 3, 3))], [np.ones((1, 4))]

    with pytest.raises(jcaffe.Error, match=r'setInput|layer "c"'):
        net.forward()
    net.setInput(np.ones((1, 3, 5, 5)))
    with pytest.raises(jcaffe.Error, match='layer "y"'):
        net.forward()
    net.setInput(np.ones((2, 3, 4, 4)))
    assert net.forward().tolist() == [[108], [108]]


def test_a_convolution_is_listed_under_its_top():
    net = dnn.readNetFromCaffe(TEXT.replace('name: "c"', 'name: "first"').encode())
    net.getLayer("c").blobs = [np.ones((4, 3, 3, 3))]
    net.setInput(np.ones(SHAPE))

    assert net.getLayerNames() == ("c", "r", "p", "s")
    assert net.forward("c").max() == net.forward("first").max() == 27
