"""`caffe.model_libs` builds the nets that the SSD fork's does, and pycaffe's solver trains them."""

import hashlib
from pathlib import Path

import numpy as np
import pytest

import jcaffe
import jcaffe.pycaffe as caffe
from examples import scenes
from jcaffe.pycaffe import model_libs
from jcaffe.pycaffe.model_libs import ConvBNLayer, CreateAnnotatedDataLayer, CreateMultiBoxHead, L

HEAD = {"num_classes": 3, "from_layers": ["data", "c"], "min_sizes": [[1, 2], 3]}
SSD = {"fully_conv": True, "reduced": True, "dilated": True}

# Each digest is of the net that the same call gives with the model_libs.py and net_spec.py of weiliu89/caffe.
CALLS = [
    ("VGGNetBody", {}, "272b3d5c"),
    ("VGGNetBody", SSD | {"dropout": False, "freeze_layers": ["conv1_1", "absent"]}, "2c6e4c5c"),
    ("VGGNetBody", {"fully_conv": True, "dilate_pool4": True}, "dfee9607"),
    ("ZFNetBody", {"need_fc8": True}, "2b02b704"),
    ("ZFNetBody", SSD, "33a9fb74"),
    ("ResNet101Body", {}, "a8dbc225"),
    ("ResNet152Body", {"use_pool5": False, "use_dilation_conv5": True, "use_global_stats": True}, "61a61a58"),
    ("InceptionV3Body", {"output_pred": True, "eps": 0.5}, "86877644"),
    ("CreateMultiBoxHead", HEAD | {"max_sizes": [[4, 5], []], "aspect_ratios": [2, []], "steps": [4, 8]}, "9ead82ed"),
    (
        "CreateMultiBoxHead",
        HEAD | {"use_objectness": True, "share_location": False, "inter_layer_depth": [0, 4]},
        "9b983de5",
    ),
    (
        "CreateMultiBoxHead",
        HEAD | {"normalizations": [-1, 3], "img_height": 5, "img_width": 6, "lr_mult": 3},
        "fccabd27",
    ),
]


def built(libs, name, options):
    net = libs.caffe.NetSpec()
    net.data = libs.CreateAnnotatedDataLayer("db", output_label=False, batch_sampler=[{"sampler": {}}])
    libs.ConvBNLayer(net, "data", "c", False, True, 4, [1, 3], [0, 1], 1, dilation=2)
    getattr(libs, name)(net, "data", **options)
    return net.to_proto()


def digest(net):
    return hashlib.sha256(net.SerializeToString(deterministic=True)).hexdigest()[:8]


@pytest.mark.parametrize(("name", "options", "expected"), CALLS, ids=[call[0] for call in CALLS])
def test_a_builder_gives_the_forks_net(name, options, expected):
    assert digest(built(model_libs, name, options)) == expected


def test_vgg_can_convolve_in_place_of_pooling():
    layers = {layer.name: layer for layer in built(model_libs, "VGGNetBody", SSD | {"nopool": True}).layer}

    assert "Pooling" not in {layer.type for layer in layers.values()}
    assert [layers[name].convolution_param.stride[0] for name in ("conv1_3", "conv4_4", "conv5_4")] == [2, 2, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": [4]}, "steps has 1 entries, but from_layers has 2"),
        ({"max_sizes": [4, 5]}, "a max_size for each min_size"),
        ({"num_classes": 0}, "num_classes above 0"),
        ({"aspect_ratio": [2, 2]}, 'no setting "aspect_ratio"'),
    ],
)
def test_a_head_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(jcaffe.DefinitionError, match=message):
        built(model_libs, "CreateMultiBoxHead", HEAD | options)


def test_the_solver_trains_a_detector(tmp_path):
    scenes.main(Path(tmp_path), train=2, test=1)
    transform = {"mean_value": 128, "scale": 1 / 64, "resize_param": {"height": 16, "width": 16}}
    net = caffe.NetSpec()
    net.data, net.label = CreateAnnotatedDataLayer(str(tmp_path / "train_lmdb"), 2, transform_param=transform)
    ConvBNLayer(net, "data", "map", False, True, 8, 4, 0, 4)
    head = CreateMultiBoxHead(net, num_classes=4, from_layers=["map"], min_sizes=[6], use_batchnorm=False)
    net.loss = L.MultiBoxLoss(*head, net.label, num_classes=4, propagate_down=[True, True, False, False])
    solver = caffe.SGDSolver(None, net=net.to_proto(), base_lr=0.02, lr_policy="fixed", random_seed=0)

    losses = [solver.step(count) or float(solver.net.blobs["loss"].data) for count in (1, 20)]

    assert np.less(losses[1], 0.7 * losses[0])
