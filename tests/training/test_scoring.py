"""`evaluate` and `jcaffe test -all` count each sample once, whatever the batch size."""

from pathlib import Path

import jax
import numpy as np
import pytest

import jcaffe
from jcaffe.cli import main
from tests.nets import layer
from tests.stores import compiled, data_layer, database_layer, in_tmp_path, noise, png, write_database  # noqa: F401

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


def test_a_classifiers_deploy_net_is_scored_on_arrays():
    model = model_of('layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [2, 3] } } }')
    data = np.eye(3)[[0, 1, 2, 2, 1]]

    assert jcaffe.evaluate(model, {"data": data, "truth": [0, 1, 2, 0, 1]}).accuracy == 0.8
    with pytest.raises(jcaffe.DataError, match="one more for the labels"):
        jcaffe.evaluate(model, {"data": data})
    for labels in (data, [0, 1, 2, 3, 1], [0, 1, 2, -1, 1], [0, 1, 2, 0.5, 1]):
        with pytest.raises(jcaffe.DataError, match="a whole number from 0 to 2"):
            jcaffe.evaluate(model, {"data": data, "truth": labels})


def test_a_deploy_net_with_no_scores_is_refused():
    with pytest.raises(jcaffe.DefinitionError, match="no layer says which blob"):
        jcaffe.evaluate(model_of(data_layer("Input", "input_param { shape { dim: 2 } }")), {"data": np.zeros(2)})


# A net that calls an image blue, green or red by its mean, and images whose centre and border differ.
COLOURS = layer("mean", "Pooling", "data", "pooling_param { pool: AVE global_pooling: true }")
COLOURS += layer("unused", "Bias", "mean", "")
DEPLOY = data_layer("Input", "input_param { shape { dim: [2, 3, 4, 4] } }", ["data"]) + COLOURS
TRAINING = database_layer(2, "crop_size: 4") + COLOURS + layer("accuracy", "Accuracy", "unused label", "")


def write_colours(*names):
    """Writes a folder for each class, with an image whose centre alone has its colour, and a list of them."""
    lines = []
    for name in names:
        label = ["blue", "green", "red"].index(name)
        image = np.tile(255 * np.eye(3, dtype=np.uint8)[(label + 1) % 3], (16, 16, 1))
        image[4:12, 4:12] = 255 * np.eye(3)[label]
        Path("images", name).mkdir(parents=True)
        Path("images", name, "a.png").write_bytes(png(image[..., ::-1]))
        lines.append(f"{name}/a.png {label}\n")
    Path("images/list.txt").write_text("".join(lines))


@pytest.mark.parametrize("source", ["images", "images/list.txt"])
def test_a_deploy_net_is_scored_on_images_as_the_options_say(source):
    write_colours("blue", "green", "red")
    model = model_of(DEPLOY)

    assert jcaffe.evaluate(model, source).accuracy == 0
    np.testing.assert_array_equal(jcaffe.evaluate(model, source, shorter_side=8).confusion, np.eye(3))
    np.testing.assert_array_equal(jcaffe.evaluate(model, source, resize=8, channels="rgb").confusion, np.eye(3)[::-1])
    assert jcaffe.evaluate(model, source, resize=8, mean=[0, 0, -999]).confusion[:, 2].sum() == 3


def test_a_data_layer_gives_a_folder_its_databases_size_and_class_numbers():
    write_colours("red")
    write_database("db", noise(2, 3, 8, 8))
    Path("db/labels.txt").write_text("blue\ngreen\nred as in roses\n")

    np.testing.assert_array_equal(jcaffe.evaluate(model_of(TRAINING), "images").confusion, np.diag([0, 0, 1]))


@pytest.mark.parametrize("own", ["images/list.txt", "absent.txt"])
def test_an_image_data_layer_does_not_misnumber_some_of_the_classes(own, capsys):
    write_colours("green", "red")
    settings = f'image_data_param {{ source: "{own}" batch_size: 2 }} transform_param {{ crop_size: 4 }}'
    Path("net.prototxt").write_text(
        TRAINING.replace(database_layer(2, "crop_size: 4"), data_layer("ImageData", settings))
    )
    Path("names.txt").write_text("blue\ngreen\nred")
    (model := model_of(DEPLOY)).net.save_weights("w.caffemodel", model.params, model.state)
    words = ["test", "-model=net.prototxt", "-weights=w.caffemodel", "-source=images", "-confusion=c.csv"]

    assert main(words) == 1
    assert "2 class folders, but the net has 3 classes" in capsys.readouterr().err
    assert main([*words, "-labels=names.txt", "-resize=8"]) == 0
    np.testing.assert_array_equal(np.loadtxt("c.csv", delimiter=","), np.diag([0, 1, 1]))


def test_the_command_scores_a_folder_without_the_nets_database():
    write_colours("blue", "green", "red")
    Path("net.prototxt").write_text(TRAINING)
    (model := model_of(DEPLOY)).net.save_weights("w.caffemodel", model.params, model.state)

    flags = ["-model=net.prototxt", "-weights=w.caffemodel", "-source=images", "-resize=8", "-confusion=c.csv"]
    assert main(["test", *flags]) == 0

    np.testing.assert_array_equal(np.loadtxt("c.csv", delimiter=","), np.eye(3))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("images", {}, "2 class folders, but the net has 3 classes"),
        ("images", {"labels": ["blue", "green", "pink"]}, 'must name one class, unlike "red"'),
        ("high.txt", {}, r"high.txt:1 \(images/red/a.png\): its label is 3"),
        ("missing.txt", {}, "missing.txt:2: .*b.png"),
        ("images/list.txt", {"resize": 2}, "list.txt:1.*smaller than the 4 by 4"),
        ("images/list.txt", {"shorter": 2}, 'no option "shorter"'),
        (None, {"mean": 2}, '"mean" can only describe a folder or a list'),
    ],
)
def test_images_that_cannot_be_scored_are_named(source, options, message):
    write_colours("blue", "red")
    Path("high.txt").write_text("images/red/a.png 3")
    Path("missing.txt").write_text("images/red/a.png 2\nb.png 1")

    with pytest.raises(jcaffe.Error, match=message):
        jcaffe.evaluate(model_of(DEPLOY), source, **options)
