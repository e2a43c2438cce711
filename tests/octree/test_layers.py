"""Tests what no recorded case shows: errors, empty levels, capacity, and nets that are fed any number of octrees."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import jcaffe
from jcaffe import octree
from tests.octree.nets import classifier, conv, database, fed, layer, model_of, octrees


def test_a_model_takes_any_number_of_octrees_and_gives_what_needs_no_labels():
    model, trees = model_of(classifier()), octrees(3)

    together, alone = model(trees), model(trees[2])

    assert list(together) == ["score"]
    np.testing.assert_allclose(together["score"][2:], alone["score"], atol=1e-5)


def test_a_saved_net_describes_itself(tmp_path):
    model, trees = model_of(classifier()), octrees(2)

    model.net.save_weights(path := tmp_path / "net.caffemodel", model.params, model.state)

    np.testing.assert_array_equal(jcaffe.load(path)(trees)["score"], model(trees)["score"])


def test_a_wrong_height_names_the_layer_the_level_and_both_numbers():
    model, (tree,) = model_of(fed("x", 2, 24), conv("c", "x", 3)), octrees(1)
    inputs = {"octree": tree, "x": np.ones((1, 2, 24, 1))}

    with pytest.raises(jcaffe.DataError, match=rf'"c".*level 3.*has 24, but needs {tree.counts[3]}'):
        model(inputs)
    blob = model.net.apply(model.params, model.state, inputs)[0]["c"]
    assert np.isnan(blob.data).any()
    with pytest.raises(jcaffe.DataError, match=r'"c".*level 3'):
        np.asarray(blob)


def test_a_level_outside_the_octree_is_an_error():
    model = model_of(database(tops="data"), conv("c", "data", 3, stride=2, kind="OctreeDeconv"))

    with pytest.raises(jcaffe.DataError, match=r'"c".*needs level 4.*0 to 3'):
        model(octrees(1))


def test_an_empty_level_has_height_one_in_every_layer():
    (tree,) = octrees(1, node_feature=True)
    children = (*tree.children[:2], np.full(64, -1, np.int32), np.empty(0, np.int32))
    tree = replace(tree, children=children, values=(*tree.values[:3], {k: v[:, :0] for k, v in tree.values[3].items()}))
    model = model_of(
        database(tops="data"),
        conv("c", "data", 3),
        conv("above", "c", 3, stride=2),
        conv("below", "above", 2, stride=2, kind="OctreeDeconv"),
        layer("pool", "OctreePooling", "c", 3, tops="pool mask"),
        layer("unpool", "OctreeUnpooling", "pool mask", 2),
        layer("tile", "OctreeTile", "pool", 2),
        layer("packed", "OctreeDepadding", "c", 3),
        layer("padded", "OctreePadding", "packed", 3),
        layer("columns", "Octree2Col", "c", 3, "convolution_param { kernel_size: 3 stride: 2 }"),
    )
    heights = dict.fromkeys(["c", "below", "mask", "unpool", "tile", "packed", "padded", "columns"], 1)
    heights |= {"above": 64, "pool": 64}

    blobs = {name: np.asarray(blob) for name, blob in model(tree, heights).items()}

    assert {name: blob.shape[2] for name, blob in blobs.items()} == heights
    np.testing.assert_array_equal(blobs["below"].ravel(), model.params["below"]["bias"])
    assert not blobs["pool"].any()


def test_a_node_blob_is_paired_with_an_array_that_is_fed():
    model = model_of(database(tops="data"), fed("x", 3, 8), layer("sum", "Eltwise", "data x"))
    (tree,) = octrees(1)
    features = tree.values[3]["feature"][None, :, :, None]

    found = model({"octree": tree, "x": np.ones_like(features)})["sum"]

    np.testing.assert_array_equal(np.asarray(found), features + 1)


@pytest.mark.parametrize(("b_keys", "expected"), [([7, 9, 3], ([1, 3], [30, 10])), ([4, 8, 6], ([0], [0]))])
def test_an_intersection_keeps_the_order_of_the_first(b_keys, expected):
    inputs = {
        "ka": np.int32([3, 5, 7]).view("f4"),
        "a": [1, 2, 3],
        "kb": np.int32(b_keys).view("f4"),
        "b": [10, 20, 30],
    }
    model = model_of(*(fed(name, 1, 3) for name in inputs), layer("i", "OctreeIntersection", "ka a kb b", tops="x y"))

    blobs = model({name: np.reshape(x, (1, 1, 3, 1)) for name, x in inputs.items()})

    assert tuple(np.asarray(blobs[name]).ravel().tolist() for name in "xy") == expected


@pytest.mark.parametrize("kind", ["OctreeMask", "OctreeZeroize"])
def test_a_nan_among_the_labels_is_not_taken_for_another_label(kind):
    model = model_of(fed("x", 1, 2), fed("labels", 1, 2), layer("y", kind, "x labels", octree_settings="mask: 1"))

    with pytest.raises(jcaffe.DataError, match="NaN in its labels"):
        model({"x": np.ones((1, 1, 2, 1)), "labels": np.reshape([1, np.nan], (1, 1, 2, 1))})


def decoder():
    """Splits as many nodes of a full level 5 as it is told to, and sums a convolution over their children."""
    return (
        fed("split", 1, 8**5)
        + layer("g5", "OctreeGrow", "", 5, octree_settings="full_octree: true")
        + layer("u5", "OctreeUpdateLabel", "g5 split", 5, octree_settings="mask: 1")
        + layer("g6", "OctreeGrow", "u5", 6)
        + conv("up", "split g6", 5, 1, "2", 2, "OctreeDeconv")
        + layer("loss", "Reduction", "up", settings="loss_weight: 1")
    )


MANY_SPLITS = {"split": np.float32(np.arange(8**5) < 5000).reshape(1, 1, -1, 1)}


def test_a_pure_function_reports_an_overflow_and_a_model_raises_the_capacity():
    model = model_of(decoder())

    blobs, _ = model.net.apply(model.params, model.state, MANY_SPLITS, outputs=["loss", "up", "g6"])

    assert np.isnan(blobs["loss"])
    for name, words in (("up", '"g6".*out of capacity'), ("g6", "out of capacity")):
        with pytest.raises(jcaffe.DataError, match=words):
            np.asarray(blobs[name])
    assert model(MANY_SPLITS, "g6")["g6"].counts[6] == 40_000


def test_training_raises_the_capacity_and_takes_each_step_once():
    run = jcaffe.train(net=jcaffe.parse_net(decoder()), data=[MANY_SPLITS], base_lr=1e-6, max_iter=2)

    np.testing.assert_allclose(np.diff(run.losses), -1e-6 * (8 * 5000**2 + 40_000**2), rtol=1e-3)


def test_a_grown_octree_follows_the_true_splits_and_the_batch_that_is_fed():
    grown = (
        layer("split", "OctreeProperty", "", 2, octree_settings='content_flag: "split" signal_channel: 1')
        + layer("g2", "OctreeGrow", "", 2, octree_settings="full_octree: true batch_size: 2")
        + layer("u2", "OctreeUpdateLabel", "g2 split", 2, octree_settings="mask: 1")
        + layer("g3", "OctreeGrow", "u2", 3)
    )
    batch = octree.batch(octrees(3, split_label=True))

    def gradients(tree):
        body = conv("c", f"data {tree}", 3, 3) + layer("loss", "EuclideanLoss", "c data")
        model = model_of(database(tops="data"), grown, body, phase="train", outputs=["loss"])
        params = jax.tree.map(np.ones_like, model.params)
        return jax.grad(lambda params: model.net.loss(params, model.state, batch)[0])(params)["c"]["weight"]

    np.testing.assert_allclose(gradients("g3"), gradients(""), rtol=1e-4, atol=1e-4)
