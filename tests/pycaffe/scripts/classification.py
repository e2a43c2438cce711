# ruff: noqa: B905
import sys

sys.path.insert(0, "../python")

import caffe
import caffe.io
import numpy as np
from common import DEPLOY, RANDOM, show, write_image, write_weights

caffe.set_mode_cpu()
weights = write_weights()
net = caffe.Net(DEPLOY, weights, caffe.TEST)
print(net.inputs, net.outputs, [name for name in net.blobs if "split" not in name])
print([(name, [tuple(blob.shape) for blob in blobs]) for name, blobs in net.params.items()])
print([(name, layer.type) for name, layer in zip(net._layer_names, net.layers) if layer.type != "Split"])

image, mean = caffe.io.load_image(write_image(40, 31)), np.array([1.0, 1.2, 0.9])
for size in (12, 12), (50, 20):
    show("resized", caffe.io.resize_image(image, size))
    show("cubic", caffe.io.resize_image(image, size, 3))
    show("four channels", caffe.io.resize_image(image[:, :, [0, 1, 2, 0]], size))
show("nearest", caffe.io.resize_image(image, (81, 63), 0))
show("grey", caffe.io.load_image("picture.png", color=False))

transformer = caffe.io.Transformer({"data": net.blobs["data"].data.shape})
transformer.set_transpose("data", (2, 0, 1))
transformer.set_mean("data", mean)
transformer.set_raw_scale("data", 2.55)
transformer.set_channel_swap("data", (2, 1, 0))
net.blobs["data"].reshape(1, 3, 12, 12)
net.blobs["data"].data[...] = transformer.preprocess("data", image)
prob = net.forward()["prob"]
print("ranking", prob[0].argsort().tolist())
for name in "data", "conv1", "pool1", "left", "mixed", "fc", "prob":
    show(name, net.blobs[name].data)
show("deprocessed", transformer.deprocess("data", net.blobs["data"].data))

features = net.blobs["fc"].data
net.forward(data=RANDOM.randn(1, 3, 12, 12))
show("held output", prob)
show("held features", features)

net.blobs["data"].reshape(3, 3, 12, 12)
net.reshape()
print(net.blobs["mixed"].num, net.blobs["mixed"].channels, net.blobs["fc"].width, net.blobs["fc"].count)
everything = net.forward_all(blobs=["pool1"], data=RANDOM.randn(7, 3, 12, 12))
for name in sorted(everything):
    show("all " + name, everything[name])

classifier = caffe.Classifier(DEPLOY, weights, image_dims=(17, 15), mean=mean, raw_scale=2.55, channel_swap=(2, 1, 0))
crops = caffe.io.oversample([caffe.io.resize_image(image, classifier.image_dims)], classifier.crop_dims)
batch = np.array([classifier.transformer.preprocess("data", crop) for crop in crops])
show("ten crops", classifier.forward_all(data=batch)["prob"])  # Caffe 1.0's own predict fails under Python 3
