"""Images and label maps are read alike, and a segmenter's losses and scores are those recorded from its fork."""

from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import jcaffe
from tests.nets import layer
from tests.recorded import cases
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
        (Image.fromarray(LABELS), "WEBP", "it is a WEBP"),
    ],
)
def test_a_bad_label_map_is_named(image, form, message):
    image.save("its labels.png", form)

    with pytest.raises(jcaffe.DataError, match=rf"list.txt:1.*its labels.png.*{message}"):
        batch("DenseImageData")


@pytest.mark.parametrize("case", cases("segmentation/*"))
def test_losses_and_scores_are_the_forks(case):
    model = case.load(dialect=case.info.get("dialect"))
    if before := case.arrays("in_before"):
        blobs, model = model.step(before)
        case.check(blobs["y"], case.arrays("out_before")["y"], "the first batch")

    result = jax.jit(case.forward_and_backward(model.net))(model.params, model.state, case.arrays("in"))

    case.check_all(model.net, result)


def test_segnets_accuracy_misses_the_label_that_its_loss_ignores_and_evaluate_leaves_it_out():
    """The net always predicts the last of its four classes, and label 4 is void."""
    text = data_layer("DenseImageData", SOURCES["DenseImageData"].format(""))
    text += layer("x", "Convolution", "data", "convolution_param { num_output: 4 kernel_size: 1 }")
    text += layer("loss", "SoftmaxWithLoss", "x label", "loss_param { ignore_label: 4 }")
    net = compiled(text + layer("accuracy", "Accuracy", "x label"))
    model = jcaffe.Model(net, *net.init(jax.random.key(0)))

    np.testing.assert_allclose(model(batch("DenseImageData"))["accuracy"], (LABELS == 3).mean(), rtol=1e-6)
    assert jcaffe.evaluate(model).accuracy == pytest.approx((LABELS == 3).sum() / (LABELS != 4).sum())
    with pytest.raises(jcaffe.DataError, match="outside the range"):
        model(batch("DenseImageData") | {"label": np.full((4, 1, 6, 8), 5.0)})


def test_scoring_refuses_a_crop_that_leaves_pixels_out():
    text = data_layer("ImageSegData", SOURCES["ImageSegData"].format("") + " transform_param { crop_size: 4 }")
    text += layer("x", "Convolution", "data", "convolution_param { num_output: 5 kernel_size: 1 }")
    net = compiled(text + layer("accuracy", "Accuracy", "x label"))

    with pytest.raises(jcaffe.DataError, match=r"list.txt:1.*\(6, 8\) unscored"):
        jcaffe.evaluate(jcaffe.Model(net, *net.init(jax.random.key(0))))
