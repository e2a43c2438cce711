"""SSD's loss and its evaluation give the fork's numbers."""

import jax
import numpy as np
import pytest

import jcaffe
from jcaffe.kernels.matching import largest, match
from jcaffe.training.average_precision import curves
from tests.nets import assert_close, inputs, layer, model_of
from tests.recorded import OWN, Case, cases

SSD = Case(OWN / "detection/multibox_ssd")


@pytest.mark.parametrize("case", cases("detection/multibox_*"))
def test_losses_and_gradients_are_the_forks(case):
    model = case.load()

    case.check_all(
        model.net, jax.jit(case.forward_and_backward(model.net))(model.params, model.state, case.arrays("in"))
    )


@pytest.mark.parametrize("case", cases("detection/evaluate_*"))
def test_hits_and_average_precisions_are_the_forks(case):
    blobs = case.load()(case.arrays("in"))

    case.check_outputs(blobs)
    for version, expected in case.info.get("average_precision", {}).items():
        found = {str(label): curve.average_precision(version) for label, curve in curves(blobs.values()).items()}
        assert {label: found[label] for label in expected} == pytest.approx(expected, abs=1e-6)


def greedy(overlap, threshold):
    """Matches one image's boxes with priors, one pair at a time."""
    rows, left = np.full(overlap.shape[1], -1), overlap.copy()
    while left.max(initial=0) > 0:
        prior, row = np.unravel_index(left.T.argmax(), left.T.shape)
        rows[prior], left[row], left[:, prior] = row, 0, 0
    return np.where((rows < 0) & (overlap.max(0) >= threshold), overlap.argmax(0), rows)


def test_matching_equals_the_greedy_order_with_many_ties():
    random, images = np.random.default_rng(0), np.int32([1, 0] * 6)
    for _ in range(50):
        overlap = random.integers(0, 5, (12, 9)).astype(np.float32) / 4

        found = jax.jit(match, static_argnums=(2, 3))(overlap, images, 2, 0.7).rows

        for image, own in enumerate([np.arange(1, 12, 2), np.arange(0, 12, 2)]):
            assert found[image].tolist() == np.append(own, -1)[greedy(overlap[own], 0.7)].tolist()


def test_the_largest_are_marked_by_count_and_the_first_of_equals_wins():
    scores = np.float32([[1, 3, 3, -np.inf]] * 4)

    assert largest(scores, np.int32([0, 1, 3, 9])).astype(int).tolist() == [
        [0] * 4,
        [0, 1, 0, 0],
        [1, 1, 1, 0],
        [1, 1, 1, 0],
    ]


def test_boxes_may_be_padded_or_given_image_by_image():
    model, fed = SSD.load(), SSD.arrays("in")
    rows, by_image = fed["label"][0, 0], np.full((3, 7, 5), -1, np.float32)
    for image, own in enumerate(by_image):
        chosen = rows[rows[:, 0] == image]
        own[: len(chosen)] = chosen[:, [1, 3, 4, 5, 6]]
    padded = np.pad(fed["label"], [(0, 0), (0, 0), (2, 3), (0, 0)], constant_values=-1)

    for labels in by_image, padded:
        SSD.check_outputs(model(fed | {"label": labels}))


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        (1, 4, "range 0 to 3"),
        (1, 0, "background"),
        (3, 0.99, "ends before"),
        (4, np.nan, "not finite"),
        (0, 3, "not in the batch"),
    ],
)
def test_a_bad_box_is_an_error(column, value, words):
    fed = SSD.arrays("in")
    fed["label"][0, 0, -1, column] = value

    with pytest.raises(jcaffe.DataError, match=f"{words}.*sample 2"):
        SSD.load()(fed)


def test_boxes_in_pixels_are_an_error():
    fed = SSD.arrays("in")
    fed["label"][..., 3:7] *= 300

    with pytest.raises(jcaffe.DataError, match="not pixels"):
        SSD.load()(fed)


def test_a_nan_among_the_scores_is_not_mined_away():
    fed = SSD.arrays("in")
    fed["conf"][1, 7] = np.nan

    assert np.isnan(SSD.load()(fed)["loss"])


def test_the_loss_runs_under_shard_map_on_an_accelerators_path():
    model, split = SSD.load(platform="gpu"), jax.P("devices")
    mapped = jax.vmap(lambda fed: model.net.loss(model.params, model.state, fed)[0])
    sharded = jax.shard_map(
        mapped, mesh=jax.sharding.Mesh(jax.devices()[:2], ("devices",)), in_specs=split, out_specs=split
    )

    losses = jax.jit(sharded)(jax.tree.map(lambda x: np.stack([x] * 2), SSD.arrays("in")))

    assert_close(losses, np.full(2, SSD.arrays("out")["loss"]))


def test_mining_can_suppress_examples_that_overlap():
    priors = np.float32([[0, 0, 0.4, 0.4], [0.5, 0.5, 0.9, 0.9], [0.5, 0.5, 0.9, 0.88], [0.5, 0, 0.9, 0.4]])
    fed = {"loc": np.zeros((1, 16)), "conf": np.float32([[0, 0, 0, 3, 0, 2, 0, 1]]), "label": [[[1, 0, 0, 0.4, 0.4]]]}
    fed["prior"] = np.stack([priors.ravel(), np.ones(16)])[None]

    def loss(settings):
        param = f"multibox_loss_param {{ num_classes: 2 neg_pos_ratio: 2 {settings} }}"
        parts = (
            inputs(**{name: np.shape(x) for name, x in fed.items()}),
            layer("loss", "MultiBoxLoss", "loc conf prior label", param),
        )
        return float(model_of(*parts)(fed)["loss"])

    assert loss("") == pytest.approx(np.logaddexp(0, [0, 3, 2]).sum())
    assert loss("nms_param { nms_threshold: 0.5 }") == pytest.approx(np.logaddexp(0, [0, 3, 1]).sum())


def test_with_image_sizes_overlaps_count_the_pixels_at_both_ends(tmp_path):
    (tmp_path / "sizes.txt").write_text("small 10 10\nlarge 1000 1000\n")
    param = f'detection_evaluate_param {{ num_classes: 2 name_size_file: "{tmp_path}/sizes.txt" }}'
    model = model_of(
        inputs(found=(1, 1, 1, 7), label=(1, 1, 5)), layer("marks", "DetectionEvaluate", "found label", param)
    )
    fed, hits = {"found": [[[[0, 1, 0.9, 0, 0, 0.5, 0.24]]]], "label": [[[1, 0, 0, 0.5, 0.5]]]}, []

    for _ in range(3):
        blobs, model = model.step(fed)
        hits.append(np.asarray(blobs["marks"])[0, 0, 1, 3])

    assert hits == [1, 0, 1]  # 3.4 of 6 pixels, and then 241 of 501
