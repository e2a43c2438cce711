import caffe
import numpy as np


class Samples(caffe.Layer):
    def setup(self, bottom, top):
        self.random = np.random.RandomState(int(self.param_str) + self.phase)
        top[0].reshape(8, 2, 6, 6)
        top[1].reshape(8)

    def reshape(self, bottom, top):
        pass

    def forward(self, bottom, top):
        top[0].data[...] = self.random.randn(8, 2, 6, 6)
        top[1].data[...] = top[0].data.mean((2, 3)).argmax(1)


class Gain(caffe.Layer):
    def setup(self, bottom, top):
        self.blobs.add_blob(1)
        self.blobs[0].data[...] = 0.5

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = self.blobs[0].data * bottom[0].data

    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[...] += np.sum(top[0].diff * bottom[0].data)
        if propagate_down[0]:
            bottom[0].diff[...] = self.blobs[0].data * top[0].diff
