"""Writes to blobs and weights between passes, and stops at the Split layers that Caffe inserts."""

import caffe
import numpy as np
from common import RANDOM, randomise, show, write

TEXT = """force_backward: true
layer { name: "in" type: "Input" top: "data" top: "label" input_param { shape { dim: [2, 2, 4, 4] } shape { dim: 2 } } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" convolution_param { num_output: 2 kernel_size: 1 } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "gate" type: "Sigmoid" bottom: "conv" top: "gate" loss_weight: 0.5 }
layer { name: "prod" type: "Eltwise" bottom: "conv" bottom: "gate" bottom: "gate" top: "prod"
        eltwise_param { operation: PROD } }
layer { name: "pool" type: "Pooling" bottom: "prod" top: "pool" pooling_param { kernel_size: 2 stride: 2 } }
layer { name: "flat" type: "Reshape" bottom: "pool" top: "flat" reshape_param { shape { dim: [0, -1] } } }
layer { name: "fc" type: "InnerProduct" bottom: "flat" top: "fc" inner_product_param { num_output: 3 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }"""

net = caffe.Net(write("edits.prototxt", TEXT), caffe.TEST)
randomise(net)
print(list(net._layer_names), [layer.type for layer in net.layers], list(net.blobs), net.outputs)
print(list(net.bottom_names.values()), list(net.top_names.values()), list(net.blob_loss_weights.values()))
print(list(net._inputs), list(net._outputs), list(net._top_ids(3)), list(net._bottom_ids(6)))
data = RANDOM.randn(2, 2, 4, 4)


def forward():
    net.clear_param_diffs()
    net.forward(data=data, label=np.array([0, 1]))


def show_diffs(label, *names):
    for name in ("data", *names):
        show(label + " " + name, net.blobs[name].diff)
    show(label + " weights", net.params["conv"][0].diff)


forward()
net.backward()
show_diffs("plain", *[name for name in net.blobs if name != "label"])

for name in "data", "gate", "prod", "pool", "fc", "label":
    forward()
    net.blobs[name].data[...] = 2 if name == "label" else RANDOM.rand(*net.blobs[name].data.shape)
    net.backward()
    show_diffs("new " + name)
    show("last weights", net.params["fc"][0].diff)

forward()
net.params["fc"][0].data[...] *= -2
net.backward()
show_diffs("new weights")

forward()
net.backward(end="prod")
net.blobs["gate_gate_0_split_1"].diff[...] = 0
net.backward(start="gate_gate_0_split", end="conv_relu_0_split")
net.blobs["conv"].diff[...] = np.sign(net.blobs["conv"].diff)
net.backward(start="relu")
show_diffs("in three parts")

net.blobs["pool"].data[0] = 0
show("shared data", net.blobs["flat"].data)
print("loss of a range", round(net._forward(list(net._layer_names).index("fc"), len(net.layers) - 1), 4))
net.backward(end="fc")
show("shared diff", net.blobs["pool"].diff)

for count in 1, 2, 3:
    net.blobs["data"].reshape(count, 2, 4, 4)
    show("resized", net.blobs["data"].data)
    show("resized diff", net.blobs["data"].diff)
net.blobs["data"].reshape(2, 2, 4, 4)

other, calls = caffe.Net("edits.prototxt", caffe.TEST), []
net.params["fc"][1] = other.params["fc"][1]
other.params["fc"][1].data[...] = 1, 2, 3
for when in "before_forward", "after_forward", "before_backward", "after_backward":
    getattr(net, when)(lambda number, when=when: calls.append((when, number)))
net.after_forward(lambda number: number == 1 and net.blobs["conv"].data.__imul__(3))
forward()
net.backward()
show_diffs("with hooks", "fc")
print(calls[:3], calls[-3:], len(calls))
