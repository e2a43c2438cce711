"""Layers that the user registers."""

import numpy as np
import pytest

import jcaffe
from jcaffe import dnn
from jcaffe.dnn import custom
from tests.nets import inputs, layer


@pytest.fixture(autouse=True)
def nothing_registered(monkeypatch):
    monkeypatch.setattr(custom, "_registered", {})


class Centre:
    """As in OpenCV's sample for HED, it finds its offsets in `getMemoryShapes`."""

    def __init__(self, params, blobs):
        pass

    def getMemoryShapes(self, shapes):
        self.size = shapes[1][3]
        self.start = (shapes[0][3] - self.size) // 2
        return [list(shapes[1])]

    def forward(self, bottoms):
        return [bottoms[0][..., self.start : self.start + self.size]]


def cropping():
    layers = layer("twice", "Power", "x", "power_param { scale: 2 }"), layer("c", "Crop", "twice like")
    text = inputs(x=(1, 1, 1, 1), like=(1, 1, 1, 1)) + "".join(layers) + layer("y", "Eltwise", "c like")
    return dnn.readNetFromCaffe(text.encode())


def run(net, width):
    net.setInput(np.arange(width).reshape(1, 1, 1, -1), "x")
    net.setInput(np.ones((1, 1, 1, 2)), "like")
    return net.forward().ravel().tolist()


def test_a_registered_layer_replaces_the_built_in_one_at_every_size():
    net = cropping()
    dnn.registerLayer("Crop", Centre)  # in time, as the net has not run

    assert [run(net, width) for width in (6, 4, 6)] == [[5, 7], [3, 5], [5, 7]]
    dnn.unregisterLayer("Crop")
    assert (run(net, 6), run(cropping(), 6)) == ([5, 7], [1, 3])


def test_it_is_given_its_settings_and_blobs_as_in_opencv():
    given = []

    class Gain:
        def __init__(self, params, blobs):
            given.append(params)
            (self.gain,) = blobs

        def getMemoryShapes(self, shapes):
            return shapes

        def forward(self, bottoms):
            return [bottoms[0] * self.gain]

    dnn.registerLayer("Gain", Gain)
    settings = "crop_param { offset: [2, 3] } pooling_param { pool: AVE global_pooling: true } gain_param { a: 1 }"
    blob = "blobs { shape { dim: 1 } data: 3 }"
    text = inputs(x=(1, 1)) + layer("g", "Gain", "x", settings + blob) + layer("g", "Gain", "g", blob)
    net = dnn.readNetFromCaffe(text.encode())
    net.setInput([[2]])

    assert net.forward().item() == 18
    assert given == [{"offset": (2, 3), "pool": "AVE", "global_pooling": 1, "a": "1"}, {}]


@pytest.mark.parametrize(
    ("forward", "error", "message"),
    [
        (lambda self, bottoms: [bottoms[0]], jcaffe.DataError, r'"c".*shapes \[\(1, 1, 1, 2\)\]'),
        (lambda self, bottoms: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_a_fault_in_the_layer_reaches_the_caller(forward, error, message):
    dnn.registerLayer("Crop", type("Faulty", (Centre,), {"forward": forward}))

    with pytest.raises(error, match=message):
        run(cropping(), 6)
