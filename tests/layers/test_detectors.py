"""Tests SSD's and YOLO's layers against plain loops."""

import jax
import numpy as np
import pytest
from jax.test_util import check_grads

import jcaffe
from jcaffe.kernels.suppression import Suppression
from jcaffe.kernels.target import Target
from tests.nets import assert_close, compiled, inputs, layer, model_of, normal


def overlap(a, b):
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    shared = sides.prod() if sides.min() > 0 else 0
    return shared and shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


def greedy(boxes, scores, threshold, eta=1.0, least=-np.inf, candidates=None):
    kept = []
    for index in [i for i in np.argsort(-scores, kind="stable") if scores[i] > least][:candidates]:
        if all(overlap(boxes[index], boxes[other]) <= threshold for other in kept):
            kept.append(index)
            threshold *= eta if threshold > 0.5 else 1
    return kept


def random_boxes(*shape, seed=0):
    low, size = np.random.default_rng(seed).random((2, *shape, 2), np.float32)
    return np.concatenate([low / 2, low / 2 + 0.2 + size / 3], -1)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize(("threshold", "eta"), [(0.3, 1.0), (0.9, 0.9)])
@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_suppression_keeps_what_a_loop_keeps(threshold, eta, platform):
    boxes, scores = random_boxes(3, 60), normal(3, 60).round(1)  # with ties

    suppress = jax.jit(Suppression(threshold, eta), static_argnums=(2, 3))
    groups, members, total = suppress(boxes.swapaxes(1, 2), scores, 180, Target(platform))

    for group in range(3):
        assert members[:total][groups[:total] == group].tolist() == greedy(boxes[group], scores[group], threshold, eta)


def ssd(settings, bottoms="loc conf priors", batch=2):
    shapes = {"loc": (batch, 160), "conf": (batch, 120), "priors": (1, 2, 160)}
    others = {"arm_conf": (batch, 80), "arm_loc": (batch, 160), "image": (batch, 3, 4, 4)}
    shapes |= {name: shape for name, shape in others.items() if name in bottoms}
    param = f"detection_output_param {{ num_classes: 3 {settings} }}"
    values = {name: normal(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    values["priors"] = np.stack([random_boxes(40).ravel(), np.full(160, 0.1, np.float32)])[None]
    return model_of(inputs(**shapes), layer("y", "DetectionOutput", bottoms, param)), values


@pytest.mark.parametrize(
    ("settings", "labels", "candidates", "most"),
    [
        ("", (1, 2), None, None),
        ("nms_param { top_k: 6 } keep_top_k: 5", (1, 2), 6, 5),
        ("background_label_id: -1 keep_top_k: 500", (0, 1, 2), None, None),
    ],
)
def test_detections_are_listed_by_image_label_and_score(settings, labels, candidates, most):
    model, values = ssd(f"code_type: CORNER_SIZE confidence_threshold: 0.1 {settings}")
    priors, expected = values["priors"][0, 0].reshape(40, 4), []
    for image in range(2):
        boxes = priors + 0.1 * values["loc"][image].reshape(40, 4) * np.tile(priors[:, 2:] - priors[:, :2], 2)
        scores = values["conf"][image].reshape(40, 3).T
        kept = [(c, i) for c in labels for i in greedy(boxes, scores[c], 0.3, least=0.1, candidates=candidates)]
        best = sorted(kept, key=lambda pair: -scores[pair])[:most]
        expected += [(image, c, scores[c, i], *boxes[i]) for c, i in kept if (c, i) in best]

    assert_close(np.asarray(model(values)["y"]), np.float32([[expected]]))


def test_an_image_with_nothing_has_no_row_beside_one_with_something():
    model, values = ssd("confidence_threshold: 1 keep_top_k: 9")
    values["conf"][0] = 0

    together = np.asarray(model(values)["y"])[0, 0]
    alone = np.asarray(model({name: x[-1:] for name, x in values.items()})["y"])[0, 0]

    assert set(together[:, 0]) == {1}
    assert_close(together[:, 1:], alone[:, 1:])


@pytest.mark.parametrize("others", ["arm_conf arm_loc", "arm_conf", "image"])
def test_refinedet_refines_its_priors_and_drops_what_is_no_object(others):
    refined, values = ssd("confidence_threshold: 0.1 objectness_score: 0.2", f"loc conf priors {others}", 1)
    plain, _ = ssd("confidence_threshold: 0.1", batch=1)
    objectness = values.get("arm_conf", np.ones(80)).reshape(40, 2)[:, 1:]
    scores = np.where(objectness < 0.2, 0, values["conf"].reshape(40, 3))
    same = {"loc": values["loc"] + values.get("arm_loc", 0), "conf": scores.reshape(1, -1), "priors": values["priors"]}

    assert_close(np.asarray(refined(values)["y"]), np.asarray(plain(same)["y"]))


def test_scores_and_boxes_have_gradients():
    model, values = ssd("code_type: CENTER_SIZE confidence_threshold: 1 keep_top_k: 4")

    def rows(loc, conf):
        return model(values | {"loc": loc, "conf": conf})["y"].data

    check_grads(jax.jit(rows), (values["loc"], values["conf"]), 1, ["rev"], eps=1e-3, atol=1e-2, rtol=1e-2)


def test_priors_follow_the_size_that_is_fed_and_round_their_sizes_down():
    param = "prior_box_param { min_size: 4.9 }"
    model = model_of(inputs(map=(1, 1, 5, 5), data=(1, 3, 50, 50)), layer("y", "PriorBox", "map data", param))

    priors = model({"map": np.zeros((3, 1, 1, 2)), "data": np.zeros((3, 3, 10, 20))})["y"]

    assert_close(priors, np.float32([[[0.15, 0.3, 0.35, 0.7, 0.65, 0.3, 0.85, 0.7], [0.1] * 8]]))


V3 = """yolov3_detection_output_param { num_classes: 3 num_box: 2 confidence_threshold: 0.4 mask: [2, 3, 0, 1]
        biases: [8, 12, 16, 10, 40, 30, 50, 60] anchors_scale: [32, 16] }"""
V2 = "yolo_detection_output_param { num_classes: 3 num_box: 2 confidence_threshold: 0.4 biases: [1, 2, 2.5, 1.5] }"


@pytest.mark.parametrize(
    ("kind", "param", "anchors", "probabilities"),
    [
        ("Yolov3DetectionOutput", V3, [[(40 / 32, 30 / 32), (50 / 32, 60 / 32)], [(0.5, 0.75), (1, 0.625)]], sigmoid),
        ("YoloDetectionOutput", V2, [[(1, 2), (2.5, 1.5)]] * 2, lambda x: np.exp(x) / np.exp(x).sum()),
    ],
    ids=["v3", "v2"],
)
@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_yolo_suppresses_across_classes_but_not_across_images(kind, param, anchors, probabilities, platform):
    grids = {"a": normal(2, 16, 2, 3), "b": normal(2, 16, 4, 6, seed=1)}
    model = model_of(inputs(a=(1, 16, 2, 2), b=(1, 16, 4, 4)), layer("y", kind, "a b", param), platform=platform)
    expected = []
    for image in range(2):
        rows = []
        for grid, sizes in zip(grids.values(), anchors, strict=True):
            for h, w, box in np.ndindex(*grid.shape[2:], 2):
                t = grid[image, 8 * box : 8 * box + 8, h, w]
                centre, half = (
                    np.add((w, h), sigmoid(t[:2])) / grid.shape[:1:-1],
                    np.exp(t[2:4]) / grid.shape[:1:-1] / 2,
                )
                corners = (*(centre - half * sizes[box]), *(centre + half * sizes[box]))
                rows += [(image, c + 1, sigmoid(t[4]) * p, *corners) for c, p in enumerate(probabilities(t[5:]))]
        rows = np.float32(rows)
        expected += [rows[index] for index in greedy(rows[:, 3:], rows[:, 2], 0.45, least=0.4)]

    assert_close(np.asarray(model(grids)["y"]), np.float32([[expected]]))


@pytest.mark.parametrize(
    ("kind", "bottoms", "param", "message"),
    [
        ("DetectionOutput", "loc loc priors", "detection_output_param { num_classes: 3 }", r"scores of shape \(1, 6\)"),
        ("DetectionOutput", "loc loc loc", "detection_output_param { num_classes: 4 }", "not PriorBox's"),
        ("PriorBox", "map map", "prior_box_param { min_size: 2 step_h: 3 }", "step_h and step_w"),
        ("PriorBox", "map map", "", "needs a min_size"),
        ("PriorBox", "map map", "prior_box_param { min_size: 2 width: 3 height: 3 }", "no min_size"),
        ("PriorBox", "map map", "prior_box_param { min_size: 2 offset: 0 offset_h: 1 offset_w: 1 }", "offset as well"),
        ("Yolov3DetectionOutput", "map", V3, "mask_group_num: 1"),
        ("YoloDetectionOutput", "map", V2, r"\(1, 16\)"),
    ],
)
def test_what_does_not_fit_is_refused(kind, bottoms, param, message):
    with pytest.raises(jcaffe.DefinitionError, match=message):
        compiled(inputs(loc=(1, 8), priors=(1, 2, 8), map=(1, 2, 3, 3)), layer("y", kind, bottoms, param))
