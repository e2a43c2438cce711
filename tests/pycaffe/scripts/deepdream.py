import caffe
import numpy as np
from common import RANDOM, definition, show, write, write_weights

model = definition()
model.force_backward = True
net = caffe.Classifier(write("dream.prototxt", model), write_weights())
source = net.blobs["data"]

for end, size in ("mixed", 12), ("mixed", 18), ("pool1", 18):
    source.reshape(1, 3, size, size)
    source.data[0] = RANDOM.randn(3, size, size)
    for _ in range(3):
        source.data[0] = np.roll(source.data[0], 2, -1)
        net.forward(end=end)
        net.blobs[end].diff[:] = net.blobs[end].data
        net.backward(start=end)
        source.data[:] += 0.1 / np.abs(source.diff[0]).mean() * source.diff[0]
    show(end, source.data)
    show("inner diff", net.blobs["conv1"].diff)
    show("summed weight diff", net.params["conv1"][0].diff)

source.reshape(1, 3, 12, 12)
net.forward(data=RANDOM.randn(1, 3, 12, 12))
net.clear_param_diffs()
show("saliency", net.backward(prob=np.eye(5)[[2]])["data"])
for name in "fc", "mixed", "left", "pool1":
    show(name, net.blobs[name].diff)
net.blobs["prob"].diff[...] = np.eye(5)[3]
net.backward(end="right")
net.backward(start="left")
show("in two parts", source.diff)
show("bias", net.params["left"][1].diff)
