"""Images of differing sizes train on a few programs, and their padding changes no loss, gradient or statistic."""

from pathlib import Path

import jax
import numpy as np
import pytest

import jcaffe
from jcaffe import pycaffe
from jcaffe.runtime import bucket_for
from tests.nets import KEY, RANDOM, assert_close, compiled, conv, inner_product, inputs, layer, normal

SGD = {"base_lr": 0.05, "momentum": 0.9, "random_seed": 0, "progress": False}
CONV = conv("a", "data", 4, "kernel_size: 3 pad: 1")
LOSS = layer("loss", "SoftmaxWithLoss", "y label")


def pool(name, bottom, settings):
    return layer(name, "Pooling", bottom, f"pooling_param {{ {settings} }}")


def upsampled(bottom, outputs, stride=2):
    settings = f"convolution_param {{ num_output: {outputs} kernel_size: {4 * stride} stride: {stride} {RANDOM} }}"
    return layer("up", "Deconvolution", bottom, settings) + layer("y", "Crop", "up data", "crop_param { offset: 1 }")


FCN = (
    CONV
    + layer("norm", "BatchNorm", "a")
    + layer("relu", "ReLU", "norm", "relu_param { negative_slope: 0.5 }")
    + pool("max", "relu", "kernel_size: 2 stride: 2")
    + layer("drop", "Dropout", "max")
    + upsampled("drop", 2)
    + LOSS
    + layer("accuracy", "Accuracy", "y label")
)
NETS = {
    "fcn": FCN,
    "hed": CONV
    + pool("mean", "a", "pool: AVE kernel_size: 3 stride: 2 pad: 1")
    + layer("lrn", "LRN", "mean", "lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }")
    + upsampled("lrn", 1)
    + layer("loss", "SigmoidCrossEntropyLoss", "y label", "loss_param { balance_classes: true normalization: FULL }"),
    "reshaped": CONV
    + layer("y", "Reshape", "a", "reshape_param { shape { dim: [0, 2, -1, 0] } }")
    + layer("twice", "Concat", "label label")
    + layer("target", "Reshape", "twice", "reshape_param { shape { dim: [0, 1, -1, 0] } }")
    + layer("loss", "SoftmaxWithLoss", "y target", "loss_param { normalization: FULL }"),
    "pooled": CONV
    + pool("max", "a", "global_pooling: true")
    + layer("exp", "Exp", "a")
    + pool("mean", "exp", "pool: AVE global_pooling: true")
    + layer("loss", "EuclideanLoss", "max mean"),
}
DECLARED = inputs(data=(2, 3, 8, 8), label=(2, 1, 8, 8))


def batch(height, width, count=2):
    return {"data": normal(count, 3, height, width), "label": np.float32(normal(count, 1, height, width) > 0.5)}


@pytest.mark.parametrize("name", NETS)
def test_padding_changes_no_loss_gradient_or_statistic(name):
    net, fed = jcaffe.parse_net(DECLARED + NETS[name]), batch(9, 13, count=3)
    padded, exact = (jcaffe.Solver(net=net, base_lr=1, exact_shapes=flag) for flag in (False, True))

    assert bucket_for(padded.net, fed, with_loss=True).padded[padded.net.graph.edge("data")] == (4, 3, 16, 16)
    (ours, our_metrics), (theirs, their_metrics) = (each.step(each.init(KEY), fed) for each in (padded, exact))

    assert_close(our_metrics["outputs"], their_metrics["outputs"], 1e-5)
    assert_close((ours.params, ours.state), (theirs.params, theirs.state), 1e-4)


@pytest.mark.parametrize("devices", [1, 2])
def test_train_takes_new_sizes_without_compiling(devices, compilations):
    sizes = [(8, 8), (9, 10), *((side, 25 - side) for side in range(10, 16))]
    solver = {"net": jcaffe.parse_net(DECLARED + FCN), "devices": devices, **SGD}

    def batches():
        for number, size in enumerate(sizes):
            if number == 5:
                compilations.clear()
            yield from [batch(*size)] * devices

    assert jcaffe.train(data=batches(), max_iter=len(sizes), **solver).finished
    assert not compilations


def test_a_model_crops_the_outputs_of_a_padded_image():
    text, image = inputs(data=(1, 3, 8, 8)) + CONV + upsampled("a", 2), normal(1, 3, 11, 9)
    padded, exact = (jcaffe.Model(net, *net.init(KEY)) for net in (compiled(text), compiled(text, exact_shapes=True)))

    assert bucket_for(padded.net, image)
    assert_close(padded(image), exact(image), 1e-5)


@pytest.mark.parametrize(
    "text",
    [
        layer("y", "MVN", "data"),
        layer("y", "Softmax", "data", "softmax_param { axis: 2 }"),
        layer("y", "Interp", "data", "interp_param { zoom_factor: 2 }"),
        layer("y", "Concat", "data data", "concat_param { axis: 3 }"),
        layer("y", "Pooling", "data", "pooling_param { kernel_size: 2 }", tops="y mask"),
        layer("flat", "Flatten", "label") + conv("y", "data", 2, "kernel_size: 1") + LOSS.replace('"label"', '"flat"'),
    ],
)
def test_a_layer_that_padding_would_change_keeps_the_size_as_it_is(text):
    assert bucket_for(compiled(DECLARED + text), batch(9, 13)) is None


def test_a_region_cannot_lie_in_an_image_that_is_padding():
    pooling = layer("y", "ROIPooling", "data rois", "roi_pooling_param { pooled_h: 2 pooled_w: 2 }")
    model = jcaffe.Model(compiled(inputs(data=(2, 3, 8, 8), rois=(1, 5)) + pooling), {}, {})

    with pytest.raises(jcaffe.DataError, match="the image of a region"):
        model({"data": normal(3, 3, 10, 13), "rois": np.float32([[3, 0, 0, 4, 4]])})


def test_pycaffe_gives_the_blobs_and_diffs_of_the_real_size(tmp_path, compilations):
    regions = "roi_pooling_param { pooled_h: 2 pooled_w: 2 }"
    text = "force_backward: true " + inputs(data=(1, 3, 8, 8), rois=(1, 5), label=(1,)) + CONV
    text += layer("pooled", "ROIPooling", "a rois", regions) + inner_product("y", "pooled", 3) + LOSS
    Path(path := tmp_path / "net.prototxt").write_text(text)
    net, exact = pycaffe.Net(str(path), pycaffe.TRAIN), compiled(text, phase="train")

    for height, width in (9, 13), (12, 10):
        rois = np.float32([[0, 1, 2, 6, 7], [0, 5, 5, 20, 20], [0, 14, 14, 15, 15]])
        fed = {"data": -abs(normal(1, 3, height, width)), "rois": rois, "label": np.float32([0, 2, 1])}
        compilations.clear()
        for name, value in fed.items():
            net.blobs[name].reshape(*value.shape)
        net.clear_param_diffs()
        loss, diff = net.forward(**fed)["loss"], net.backward()["data"]
    assert not compilations

    params = net.to_model().params
    expected, (of_params, of_fed) = jax.value_and_grad(lambda p, x: exact.loss(p, {}, x)[0], (0, 1))(params, fed)
    assert_close((loss, diff, net.params["a"][0].diff), (expected, of_fed["data"], of_params["a"]["weight"]), 1e-5)
