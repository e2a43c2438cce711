"""Images and label maps are read alike, and a segmenter's loss and scores follow its forks' formulas."""

from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import jcaffe
from tests.nets import layer
from tests.stores import compiled, data_layer, in_tmp_path, noise  # noqa: F401

LABELS = noise(6, 8) % 5
SOURCES = {
    "DenseImageData": 'dense_image_data_param {{ source: "list.txt" batch_size: 4 {} }}',
    "ImageSegData": 'image_data_param {{ source: "list.txt" batch_size: 4 label_type: PIXEL {} }}',
    "ImageLabelmapData": 'image_data_param {{ source: "list.txt" batch_size: 4 {} }}',
}


def paletted(labels):
    image = Image.fromarray(labels).convert("P")
    image.putpalette(noise(256, 3).ravel().tolist())
    return image


@pytest.fixture(autouse=True)
def _pair(in_tmp_path):  # noqa: F811
    """The image's pixels are ten times its labels, so that any move of one without the other shows."""
    Image.fromarray(np.dstack([10 * LABELS] * 3)).save("a cat.png")
    paletted(LABELS).save("its labels.png")
    Path("list.txt").write_text("a cat.png its labels.png\n")


def batch(kind, own="", transform="", tops=("data", "label"), **options):
    net = compiled(data_layer(kind, f"{SOURCES[kind].format(own)} transform_param {{ {transform} }}", tops))
    with net.batches(**options) as batches:
        return next(batches)


@pytest.mark.parametrize("kind", ["DenseImageData", "ImageSegData"])
@pytest.mark.parametrize("save", [paletted, Image.fromarray, lambda x: Image.fromarray(x.astype(np.uint16))])
def test_paletted_and_grey_maps_give_their_labels(kind, save):
    save(LABELS).save("its labels.png")

    read = batch(kind, transform="mean_value: 2 scale: 0.5")

    np.testing.assert_array_equal(read["label"], np.broadcast_to(LABELS, (4, 1, 6, 8)))
    np.testing.assert_array_equal(read["data"], np.broadcast_to(5.0 * LABELS - 1, (4, 3, 6, 8)))


@pytest.mark.parametrize(
    ("kind", "own", "transform"),
    [
        ("DenseImageData", "crop_height: 3 crop_width: 4 mirror: true", ""),
        ("ImageSegData", "", "crop_size: 4 mirror: true"),
    ],
)
def test_crops_and_mirrors_move_both_and_depend_on_the_position_alone(kind, own, transform):
    read, again, later = (batch(kind, own, transform, start=start) for start in (1, 1, 2))

    np.testing.assert_array_equal(read["data"][:, :1], 10 * read["label"])
    np.testing.assert_array_equal(read["label"], again["label"])
    assert (read["label"] != later["label"]).any()


def test_deeplab_pads_with_the_mean_and_the_ignored_label():
    read = batch("ImageSegData", transform="crop_size: 9 mean_value: 7", tops=("data", "label", "size"))

    np.testing.assert_array_equal(read["label"][0, 0], np.pad(LABELS, [(0, 3), (0, 1)], constant_values=255))
    np.testing.assert_array_equal(read["data"][0, 0], np.pad(10.0 * LABELS - 7, [(0, 3), (0, 1)]))
    assert read["size"][0].tolist() == [[[6, 8]]]


def test_resizing_invents_no_label():
    read = batch("DenseImageData", "new_height: 12 new_width: 16")

    np.testing.assert_array_equal(read["label"][0, 0], LABELS.repeat(2, 0).repeat(2, 1))


def test_heds_edges_are_0_or_1():
    Image.fromarray(np.where(LABELS > 2, 255, 0).astype(np.uint8)).save("its labels.png")

    np.testing.assert_array_equal(batch("ImageLabelmapData")["label"][0, 0], LABELS > 2)


@pytest.mark.parametrize(
    ("image", "form", "message"),
    [
        (paletted(LABELS[:5]), "PNG", r"\(5, 8\), but those of its image are \(6, 8\)"),
        (Image.fromarray(noise(6, 8, 3)), "PNG", "it is in colour"),
        (Image.fromarray(LABELS), "JPEG", "it is a JPEG"),
    ],
)
def test_a_bad_label_map_is_named(image, form, message):
    image.save("its labels.png", form)

    with pytest.raises(jcaffe.DataError, match=rf"list.txt:1.*its labels.png.*{message}"):
        batch("DenseImageData")


def judged(kind, settings, scores, labels):
    inputs = {"x": np.float32(scores), "label": np.float32(labels)}
    text = "".join(
        data_layer("Input", f"input_param {{ shape {{ dim: {list(x.shape)} }} }}", [n]) for n, x in inputs.items()
    )
    net = compiled(text + layer("y", kind, "x label", settings))
    return jcaffe.Model(net, *net.init(jax.random.key(0)))(inputs)["y"]


def test_class_weights_scale_each_term_and_not_the_divisor():
    scores, weights = np.random.default_rng(0).normal(size=(1, 5, 6, 8)), np.array([1, 2, 0.5, 3, 9])
    settings = f"loss_param {{ ignore_label: 4 weight_by_label_freqs: true class_weighting: {weights.tolist()} }}"

    loss = judged("SoftmaxWithLoss", settings, scores, LABELS[None, None])

    costs = np.log(np.exp(scores[0]).sum(0)) - np.take_along_axis(scores[0], LABELS[None], 0)[0]
    np.testing.assert_allclose(loss, (weights[LABELS] * costs)[LABELS != 4].mean(), rtol=1e-5)


def test_seg_accuracy_gives_accuracy_recall_and_iou():
    labels, predicted = [0, 0, 0, 1, 255, 254], [0, 0, 1, 1, 2, 2]
    scores = np.eye(3)[predicted].T.reshape(1, 3, 2, 3)

    top = judged(
        "SegAccuracy", "seg_accuracy_param { ignore_label: [255, 254] }", scores, np.reshape(labels, (1, 1, 2, 3))
    )

    np.testing.assert_allclose(top, [[[[3 / 4, (2 / 3 + 1) / 2, (2 / 3 + 1 / 2 + 1) / 3]]]], rtol=1e-6)
