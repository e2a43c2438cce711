"""Grids of filters, activations and images, what is drawn over an image, and octrees."""

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jcaffe
from jcaffe import view
from jcaffe.view.chart import label_colours
from tests.nets import CLASSIFIER, model_of
from tests.view.rendering import AWKWARD, pixels_of, words_in

RED = np.tile(np.uint8([255, 0, 0]), (4, 6, 1))


def shown(chart, axes=0, image=0):
    return np.ma.filled(chart.figure.axes[axes].images[image].get_array().astype(float), np.nan)


def cloud(*points, **more):
    """In a cube of side 2 around 0, give or take."""
    places = np.float32([*points, *-np.float32(points)])
    return jcaffe.octree.Points(places, np.tile(np.float32([0, 0, 1]), (len(places), 1)), **more)


def test_every_form_of_an_image_has_its_colours(tmp_path):
    Image.fromarray(RED).save(tmp_path / "red.png")
    blob = RED[..., ::-1].transpose(2, 0, 1)
    forms = [tmp_path / "red.png", Image.fromarray(RED), RED, RED / 255, blob, blob[None] - 100.0]

    chart, turned = view.pictures(forms), view.pictures(blob[None, ::-1], channels="rgb")

    for found in [*(shown(chart, place) for place in range(len(forms))), shown(turned), shown(view.pictures(RED))]:
        np.testing.assert_array_equal(found, RED / 255)


def test_captions_may_be_one_word_or_an_array():
    assert words_in(view.pictures(RED, "red")) == ["red"]
    assert words_in(view.pictures([RED, RED], jnp.array([3, 7]))) == ["3", "7"]


def test_a_notebook_gets_a_jpeg_only_of_a_photograph():
    noise = np.random.default_rng(0).random((400, 400, 3))

    kinds = [list(view.pictures(each)._repr_mimebundle_()[0]) for each in (noise, RED)]

    assert kinds == [["image/jpeg"], ["image/png"]]


def test_filters_are_in_bgr_with_grey_for_zero():
    weights = np.zeros((2, 3, 2, 2))
    weights[0, 0], weights[1, 2] = 1, -1

    sheet = shown(view.filters(weights))

    assert (sheet[0, 0].tolist(), sheet[-1, -1].tolist()) == ([0.5, 0.5, 1], [0, 0.5, 0.5])
    assert shown(view.filters(weights, channels="rgb"))[0, 0].tolist() == [1, 0.5, 0.5]


def test_an_inner_products_filters_have_the_shape_of_its_bottom():
    model = model_of(CLASSIFIER)
    weights = np.asarray(model.params["fc"]["weight"]).reshape(5, 4, 3, 3)

    sheet = shown(view.filters(model, "fc"))

    assert (sheet[0, -1], sheet[-1, 0]) == (weights[-1, 0, 0, -1], weights[0, -1, -1, 0])
    assert view.filters(model).figure.get_suptitle().startswith("conv: 4 filters")


def test_activations_are_one_samples_first_channels_in_reading_order():
    blob = np.arange(20.0).reshape(2, 10, 1, 1) * np.ones((5, 5))

    chart = view.activations(blob, sample=1, most=8)

    values = shown(chart).ravel()
    assert list(dict.fromkeys(values[~np.isnan(values)])) == list(range(10, 18))
    assert chart.figure.get_suptitle().startswith("the first 8 of 10 channels")


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_a_blob_with_nothing_to_see_is_drawn(value):
    assert pixels_of(view.activations(np.full((1, 2, 3, 3), value))).size


def test_boxes_lie_at_their_fractions_and_only_the_samples_sure_ones_are_drawn():
    rows = [[1, 1, 0.9, 0.25, 0.5, 1.5, 0.75], [1, 1, 0.4, 0, 0, 1, 1], [0, 1, 0.9, 0, 0, 1, 1], [1, *[-1] * 6]]
    found = jcaffe.Padded(np.float32([[[*rows, rows[0]]]]), np.int32(4), axis=2)

    chart = view.boxes(np.zeros((40, 80)), found, ["", AWKWARD[5]], sample=1)

    (box,) = chart.figure.axes[0].patches
    assert (box.get_xy().min(0).tolist(), box.get_xy().max(0).tolist()) == ([20, 20], [80, 30])
    assert words_in(chart) == [f"{AWKWARD[5]}: 0.90"]


def test_a_label_map_tints_all_but_the_background_and_names_its_labels():
    scores = np.eye(3)[[[0, 2], [2, 1]]].transpose(2, 0, 1)[None]

    chart = view.label_map(RED, scores, ["sky", "_road"], opacity=0.5)

    assert shown(chart, image=1)[..., 3].tolist() == [[0, 0.5], [0.5, 0.5]]
    assert list(chart.figure.axes[0].images[1].get_extent()) == [0, 6, 4, 0]
    assert words_in(chart) == ["2  50.0%", "_road  25.0%"]
    assert shown(view.label_map(RED, scores, background=None), image=1)[..., 3].all()


def test_an_octree_has_a_panel_for_each_level_and_a_batch_one_for_each_object():
    two, four = (jcaffe.octree.build(each, depth=3) for each in (cloud([1, 1, 1]), cloud([1, 1, 1], [1, -1, 1])))

    levels, shapes = view.octree(four, levels=[0, -1]), view.octree(jcaffe.octree.batch([two, four]))

    assert words_in(levels) == ["level 0: 1 cell", "level 3: 4 cells"]
    assert words_in(shapes) == ["object 0", "level 3: 2 cells", "object 1", "level 3: 4 cells"]


@pytest.mark.parametrize(("up", "near"), [("z", [1, -1, 1]), ("y", [1, 1, 1]), ("x", [1, 1, 1])])
def test_the_near_cell_hides_the_far_one(up, near):
    shape = jcaffe.octree.build(cloud(near, labels=np.float32([1, 2])), depth=2)

    image = pixels_of(view.octree(shape, levels=1, up=up))

    seen = [(abs(image - label_colours(label) * 255) < 1).all(2).sum() for label in (1, 2)]  # their top faces
    assert seen[0] > 2 * seen[1]
    assert seen[0] > 1000


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: view.activations({"conv": RED}), "Pick one of its keys: 'conv'"),
        (lambda: view.activations(np.zeros((2, 2, 3, 3)), sample=2), "has 2 samples"),
        (lambda: view.activations(np.zeros((2, 2, 3, 3)), most=0), "at least 1"),
        (lambda: view.filters(model_of(CLASSIFIER), "pool"), 'These layers have: "conv", "fc"'),
        (lambda: view.pictures([RED], ["a", "b"]), "1 image and 2 captions"),
        (lambda: view.pictures([np.zeros((5, 6, 7))]), r"not \(5, 6, 7\)"),
        (lambda: view.boxes(RED, np.zeros((3, 4))), "rows of image, label, score"),
        (lambda: view.label_map(RED, np.full((4, 6), 0.7)), "whole labels"),
        (lambda: view.octree(RED), "draws an Octree"),
        (lambda: view.octree(jcaffe.octree.build(cloud([1, 1, 1]), depth=3), levels=4), "from 0 to 3"),
    ],
)
def test_bad_arrays_say_what_to_give(draw, message):
    with pytest.raises(jcaffe.Error, match=message):
        draw()


def test_a_blob_of_nodes_is_one_map_of_channels_by_positions():
    blob = np.arange(16 * 60_000, dtype=np.float32).reshape(1, 16, -1, 1)

    np.testing.assert_array_equal(shown(view.activations(blob)), blob[0, :, :, 0])


@pytest.mark.parametrize("mode", ["P", "CMYK"])
def test_a_pillow_image_keeps_its_colours(mode):
    np.testing.assert_array_equal(shown(view.pictures([Image.fromarray(RED).convert(mode)])), RED / 255)


def test_captions_tell_three_planes_from_one_picture():
    chart = view.pictures(np.full((3, 4, 5), 51.0), ["a", "b", "c"])

    np.testing.assert_array_equal(shown(chart, axes=2), np.full((4, 5), 0.2))


def test_corners_in_pixels_are_not_taken_for_fractions():
    with pytest.raises(jcaffe.DataError, match="6 by 4"):
        view.boxes(RED, [[0, 1, 0.9, 1, 1, 5, 3]])
