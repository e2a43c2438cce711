"""`evaluate` and `jcaffe test -all` count each sample once, whatever the batch size."""

from pathlib import Path

import jax
import numpy as np
import pytest

import jcaffe
from jcaffe.cli import main
from tests.nets import layer
from tests.stores import compiled, data_layer, database_layer, in_tmp_path, noise, write_database  # noqa: F401

PIXELS = noise(7, 7, 1, 1)  # each record's pixels are its scores, and its number is its label
JUDGE = layer("accuracy", "Accuracy", "data label", "")


def model_of(text):
    net = compiled(text, phase="test")
    return jcaffe.Model(net, *net.init(jax.random.key(0)))


def confusion_of(pixels):
    return np.eye(7, dtype=int)[pixels.argmax(1).ravel()]


@pytest.mark.parametrize("batch_size", [1, 3, 10])
def test_each_record_counts_once(batch_size):
    write_database("db", PIXELS)

    scores = jcaffe.evaluate(model_of(database_layer(batch_size) + JUDGE), top_k=3)

    ranks = (PIXELS[..., 0, 0] > PIXELS[..., 0, 0].diagonal()[:, None]).sum(1)
    np.testing.assert_array_equal(scores.confusion, confusion_of(PIXELS))
    assert (scores.samples, scores.accuracy, scores.top_k_accuracy) == (7, (ranks < 1).mean(), (ranks < 3).mean())


def test_the_command_scores_another_source_and_writes_the_matrix():
    write_database("other", PIXELS)
    Path("net.prototxt").write_text(database_layer(4) + JUDGE + layer("unused", "Bias", "data", ""))
    write_database("db", PIXELS[::-1])
    net = jcaffe.compile("net.prototxt")
    net.save_weights("w.caffemodel", *net.init(jax.random.key(0)))

    assert main(["test", "-model=net.prototxt", "-weights=w.caffemodel", "-source=other", "-confusion=c.csv"]) == 0

    np.testing.assert_array_equal(np.loadtxt("c.csv", delimiter=","), confusion_of(PIXELS))


def test_mean_iou_leaves_out_ignored_pixels_and_absent_classes():
    labels, predicted = np.array([[0, 0], [0, 1], [255, 1]]), np.array([[0, 0], [1, 1], [2, 1]])
    arrays = {"data": np.eye(3)[predicted].transpose(0, 2, 1)[..., None], "label": labels[:, None, :, None]}
    inputs = data_layer("Input", "input_param { shape { dim: [2, 3, 2, 1] } shape { dim: [2, 1, 2, 1] } }")
    judge = layer("accuracy", "SegAccuracy", "data label", "seg_accuracy_param { ignore_label: 255 }")

    scores = jcaffe.evaluate(model_of(inputs + judge), arrays)

    np.testing.assert_allclose(scores.iou[:2], [2 / 3, 2 / 3])
    assert np.isnan(scores.iou[2])
    assert (scores.samples, scores.mean_iou) == (3, pytest.approx(2 / 3))


def test_a_deploy_net_is_refused():
    with pytest.raises(jcaffe.DefinitionError, match="no layer says which blob"):
        jcaffe.evaluate(model_of(data_layer("Input", "input_param { shape { dim: 2 } }")), {"data": np.zeros(2)})
