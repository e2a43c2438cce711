import gc

import h5py
import jax
import numpy as np
import pytest

import jcaffe
import jcaffe.pycaffe as caffe
from jcaffe.interop.weights import Mirror
from tests.nets import CLASSIFIER, assert_close, conv, inner_product, inputs, layer, normal


def net_of(*parts, phase=caffe.TEST):
    return caffe.Net(jcaffe.parse_net("".join(parts)), phase)


@pytest.fixture
def asked(monkeypatch):
    """The names of the blobs that each call of a model computes."""
    calls, call = [], jcaffe.Model.blobs

    def noting(model, inputs, outputs=None, key=None):
        calls.append([edge.name for edge in outputs])
        return call(model, inputs, outputs, key)

    monkeypatch.setattr(jcaffe.Model, "blobs", noting)
    return calls


def test_only_blobs_that_are_read_are_computed_and_then_along_with_the_outputs(asked):
    net = net_of(CLASSIFIER)
    assert not any(blob.data.any() for blob in net.blobs.values())

    net.forward()
    assert net.blobs["conv"].shape == (2, 4, 6, 6)
    for _ in range(2):
        assert net.blobs["pool"].data.shape == (2, 4, 3, 3)
        net.forward()
    net.forward()

    assert asked == [["fc"], ["pool"], ["pool", "fc"], ["pool", "fc"], ["fc"]]


def test_a_blob_read_late_is_from_the_inputs_and_weights_of_its_pass():
    net, x = net_of(inputs(data=(2, 3)), inner_product("a", "data", 4), inner_product("b", "a", 2)), normal(2, 3)
    weight, bias = (blob.data.copy() for blob in net.params["a"])
    net.forward(data=x)

    net.blobs["data"].data[...] = 0
    net.params["a"][0].data[...] = 0

    assert_close(net.blobs["a"].data, x @ weight.T + bias)


def test_dropout_has_one_mask_for_late_reads_and_diffs_and_another_in_the_next_pass():
    layers = conv("conv", "data", 4), layer("drop", "Dropout", "conv"), layer("out", "Power", "drop")
    net = net_of(inputs(data=(2, 3, 8, 8)), *layers, phase=caffe.TRAIN)

    kept = net.forward(data=normal(2, 3, 8, 8))["out"] != 0
    net.backward(out=np.ones(kept.shape))

    np.testing.assert_array_equal(net.blobs["drop"].data != 0, kept)
    np.testing.assert_array_equal(net.blobs["conv"].diff, 2 * kept)
    assert ((net.forward()["out"] != 0) != kept).any()


def test_the_random_seed_makes_fillers_repeatable():
    def weights(seed):
        caffe.set_random_seed(seed)
        return net_of(CLASSIFIER).params["fc"][0].data.tolist()

    assert weights(1) == weights(1) != weights(2)


def test_a_mirror_keeps_its_value_until_a_view_changes_it():
    value = jax.numpy.array([[np.nan, 1], [2, 3]])
    mirror = Mirror(value)
    row = mirror.lend()[1]
    gc.collect()
    assert mirror.read() is value

    row[0] = 7
    del row

    assert not mirror.is_held
    np.testing.assert_array_equal(mirror.read(), [[np.nan, 1], [7, 3]], equal_nan=True)
    assert value[1, 0] == 2


def test_memory_data_gives_its_batches_in_turn():
    settings = "memory_data_param { batch_size: 2 channels: 1 height: 1 width: 1 }"
    net = net_of(layer("in", "MemoryData", "", settings, tops="data label"))
    with pytest.raises(jcaffe.DataError, match="set_input_arrays"):
        net.forward()
    with pytest.raises(jcaffe.DataError, match="multiple of 2"):
        net.set_input_arrays(normal(3, 1, 1, 1), np.arange(3))

    net.set_input_arrays(normal(4, 1, 1, 1), np.arange(4))

    assert [net.forward()["label"].tolist() for _ in range(3)] == [[0, 1], [2, 3], [0, 1]]


def test_forward_backward_all_drops_its_padding():
    net, x, diff = net_of(inputs(data=(2, 3)), inner_product("fc", "data", 4)), normal(5, 3), normal(5, 4)
    weight, bias = (blob.data for blob in net.params["fc"])

    values, diffs = net.forward_backward_all(data=x, fc=diff)

    assert_close((values, diffs), ({"fc": x @ weight.T + bias}, {"data": diff @ weight}))


def test_hdf5_weights_need_no_particular_name(tmp_path):
    net, other = net_of(CLASSIFIER), net_of(CLASSIFIER)

    net.save_hdf5(tmp_path / "weights")
    other.load_hdf5(tmp_path / "weights")

    assert (tmp_path / "weights").read_bytes().startswith(b"\x89HDF")
    np.testing.assert_array_equal(other.params["fc"][0].data, net.params["fc"][0].data)


def test_a_classifier_takes_the_centre_or_the_mean_of_ten_crops(tmp_path):
    net, image = net_of(CLASSIFIER), normal(11, 10, 3)
    net.params["norm"][1].data[...] = net.params["norm"][2].data[...] = 1
    net.save(tmp_path / "weights")
    classifier = caffe.Classifier(jcaffe.parse_net(CLASSIFIER), tmp_path / "weights", image_dims=(11, 10))

    scores = net.forward_all(data=caffe.io.oversample([image], (8, 8)).transpose(0, 3, 1, 2))["fc"]

    assert_close(classifier.predict([image]), scores.mean(0)[None])
    assert_close(classifier.predict([image], oversample=False), scores[4:5])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda net: net.forward(end="poll"), 'no layer "poll". Did you mean "pool"'),
        (lambda net: net.forward(blobs=["relu"]), 'no blob "relu"'),
        (lambda net: net.forward(image=normal(2)), 'needs "data"'),
        (lambda net: net.forward(data=normal(1, 3, 8, 8)), r"reshape\(...\) first"),
        (lambda net: net.forward(data=normal(2, 8, 8, 3)), r"given \(2, 8, 8, 3\)"),
        (lambda net: net.blobs["data"].reshape(1, 2.5), "whole number"),
        (lambda net: (net.blobs["data"].reshape(2, 3, 16, 16), net.forward()), 'layer "fc"'),
        (lambda net: net.copy_from("absent.caffemodel"), "absent.caffemodel"),
    ],
)
def test_misuse_is_explained(misuse, message):
    with pytest.raises(jcaffe.Error, match=message):
        misuse(net_of(CLASSIFIER))


def test_an_octree_net_with_no_data_layer_takes_octrees_as_an_input():
    net = net_of(layer("x", "OctreeProperty", "", 'octree_param { curr_depth: 2 content_flag: "feature" }'))
    points = normal(50, 3)
    octree = jcaffe.octree.build(jcaffe.octree.Points(points, points), depth=2, full_depth=2)

    features = net.forward(octree=jcaffe.octree.batch([octree]))["x"]

    np.testing.assert_array_equal(features[0, :, :, 0], octree.values[2]["feature"])


def test_blobs_that_shrink_keep_their_values_and_the_arrays_that_are_held():
    net = net_of(inputs(x=(3,)), layer("a", "AbsVal", "x"), layer("y", "Power", "a", "power_param { scale: 2 }"))
    held = net.blobs["x"].data
    net.forward(x=np.array([-1, -2, -3]))

    net.blobs["x"].reshape(2)
    net.reshape()

    assert net.blobs["a"].data.tolist() == [1, 2]
    held[...] = 5
    assert net.forward()["y"].tolist() == [10, 10]


def test_a_layers_blob_may_be_assigned_a_blob_but_no_array():
    net, x = net_of(inputs(x=(1, 2)), inner_product("a", "x", 2), inner_product("b", "x", 2)), normal(1, 2)
    with pytest.raises(jcaffe.DataError, match=r"\.data\[\.\.\.\] ="):
        net.params["a"][0] = np.zeros((2, 2))

    net.params["a"][0], net.params["a"][1] = net.params["b"]

    assert_close(*net.forward(x=x).values())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"blobs": normal(2, 3)}, "data=array"), ({"blobs": "conv"}, "list"), ({"start": "fc", "end": "conv"}, "after")],
)
def test_an_argument_of_the_wrong_form_is_refused(arguments, message):
    with pytest.raises(jcaffe.DataError, match=message):
        net_of(CLASSIFIER).forward(**arguments)


def test_a_mean_without_a_transpose_is_refused():
    transformer = caffe.io.Transformer({"data": (1, 3, 4, 4)})
    transformer.set_mean("data", np.ones(3))

    with pytest.raises(jcaffe.DataError, match="set_transpose"):
        transformer.preprocess("data", np.ones((4, 4, 3)))


def test_a_second_pass_does_not_replace_what_hdf5output_wrote(tmp_path):
    settings = f'hdf5_output_param {{ file_name: "{tmp_path}/out.h5" }}'
    net = net_of(inputs(x=(1, 1), y=(1, 1)) + layer("out", "HDF5Output", "x y", settings, tops=""))
    net.forward(x=np.full((1, 1), 3), y=np.zeros((1, 1)))

    with pytest.raises(jcaffe.DataError, match="second pass"):
        net.forward(x=np.full((1, 1), 4), y=np.zeros((1, 1)))

    with h5py.File(tmp_path / "out.h5") as file:
        assert file["data"][:].item() == 3


def test_reshaped_and_added_weights_are_saved_for_an_edited_definition(tmp_path):
    def net_with(settings):
        return net_of(inputs(x=(1, 3)), layer("y", "InnerProduct", "x", f"inner_product_param {{ {settings} }}"))

    net, pruned, kept, x = (
        net_with("num_output: 4 bias_term: false"),
        net_with("num_output: 2"),
        normal(2, 3),
        normal(1, 3),
    )
    net.params["y"][0].reshape(2, 3)
    net.params["y"].add_blob(2)
    net.params["y"][0].data[...], net.params["y"][1].data[...] = kept, 5

    net.save(tmp_path / "pruned")
    pruned.copy_from(tmp_path / "pruned")

    assert_close(pruned.forward(x=x)["y"], x @ kept.T + 5)
    with pytest.raises(jcaffe.WeightsError, match=r"now has the shape \(2, 3\).*net.save"):
        net.forward()


def test_an_edit_that_caffe_would_mix_with_old_values_is_refused():
    net = net_of(inputs(x=(1, 2, 1, 1)), layer("y", "LRN", "x"))
    net.forward()
    net.blobs["x"].data[...] = 1

    with pytest.raises(jcaffe.DataError, match='"x" has changed'):
        net.backward()


def test_a_layer_in_place_in_a_later_pass_is_no_edit():
    net = net_of(
        inputs(x=(1, 1, 1, 2)), layer("y", "LRN", "x", "lrn_param { alpha: 0 }"), layer("r", "ReLU", "y", tops="y")
    )
    net.forward(x=np.float32([[[[1, -1]]]]), end="y")
    net.forward(start="r")

    assert net.backward(y=np.ones((1, 1, 1, 2)))["x"].ravel().tolist() == [1, 0]


def test_a_layer_in_place_on_a_reshaped_blob_does_not_change_what_another_reads():
    view = layer("flat", "Flatten", "x"), layer("relu", "ReLU", "flat", tops="flat")
    net = net_of(inputs(x=(1, 2)), *view, layer("y", "Power", "x"))

    net.forward(x=np.float32([[1, -1]]), end="relu")

    assert net.forward(start="y")["y"].tolist() == [[1, -1]]


def test_each_data_layer_counts_its_own_batches(tmp_path):
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["a"] = file["b"] = np.arange(9.0)
    (tmp_path / "list.txt").write_text(str(tmp_path / "rows.h5"))
    settings = f'hdf5_data_param {{ source: "{tmp_path}/list.txt" batch_size: 1 }}'
    net = net_of(layer("a", "HDF5Data", "", settings), layer("b", "HDF5Data", "", settings))

    for _ in range(3):
        net.forward(end="a")

    assert [np.concatenate(list(net.forward().values())).tolist() for _ in range(2)] == [[3, 0], [4, 1]]


def test_the_last_loss_whose_top_has_no_name_is_the_blob_automatic():
    losses = (layer(f"l{n}", "EuclideanLoss", f"a{n} b{n}", f"loss_weight: {n}", tops="") for n in (2, 3))
    net = net_of("force_backward: true ", inputs(a2=(1, 1), b2=(1, 1), a3=(1, 1), b3=(1, 1)), *losses)
    net.blobs["a2"].data[...], net.blobs["a3"].data[...] = 2, 4

    assert net.forward() == {}
    assert (net.blobs["(automatic)"].data, net.blobs["(automatic)"].diff) == (8, 3)
    assert net.top_names["l2"] == ["(automatic)"]
    assert net._forward(0, len(net.layers) - 1) == 2 * 2 + 3 * 8
    assert [net.backward()[name].item() for name in ("a2", "a3")] == [4, 12]
