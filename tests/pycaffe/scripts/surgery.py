# ruff: noqa: B905
import caffe
from common import DEPLOY, RANDOM, definition, show, write, write_weights

net = caffe.Net(DEPLOY, caffe.TEST, weights=write_weights())
kernels = net.params["conv1"][0].data
x = RANDOM.randn(4, 3, 12, 12)
show("before", net.forward(data=x)["prob"])
kernels[0] *= -1
show("edited through an old array", net.forward()["prob"])
net.params["left"][1].data[...] += 1
show("not yet run", net.blobs["left"].data)
show("run", net.forward(end="left")["left"])

net.blobs["mixed"].data[:, :2] = 0
show("from an inner blob", net.forward(start="fc")["prob"])

full = definition()
layer = next(layer for layer in full.layer if layer.name == "fc")
layer.name, layer.type = "fc-conv", "Convolution"
layer.ClearField("inner_product_param")
layer.convolution_param.num_output = 5
layer.convolution_param.kernel_size.append(5)
convolutional = caffe.Net(write("full.prototxt", full), "small.caffemodel", caffe.TEST)
for target, source in zip(convolutional.params["fc-conv"], net.params["fc"]):
    target.data.flat = source.data.flat
convolutional.save("full.caffemodel")

again = caffe.Net("full.prototxt", caffe.TEST)
again.copy_from("full.caffemodel")
again.blobs["data"].reshape(1, 3, 20, 16)
show("map", again.forward(data=RANDOM.randn(1, 3, 20, 16))["prob"])
again.share_with(net)
kernels[1] = 0
show("shared", again.forward()["prob"])
net.copy_from("small.caffemodel")
show("old array after copy_from", kernels)
