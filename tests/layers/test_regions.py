"""Tests region proposals and ROI pooling."""

import jax
import numpy as np
import pytest

import jcaffe
from tests.nets import assert_close, compiled, inner_product, inputs, layer, model_of, normal

SHAPES = {"scores": (1, 12, 4, 5), "deltas": (1, 24, 4, 5), "im_info": (1, 3), "x": (1, 8, 4, 5)}
PROPOSAL = layer("rois", "Proposal", "scores deltas im_info", "proposal_param { scale: [2, 4] }")
ROI_POOLING = "roi_pooling_param { pooled_h: 7 pooled_w: 3 spatial_scale: 0.5 }"


def values(batch):
    found = {name: normal(batch, *shape[1:], seed=seed) / 3 for seed, (name, shape) in enumerate(SHAPES.items())}
    return found | {"im_info": np.float32([[64, 80, 1], [50, 60, 2]])[:batch]}


def python_layer(param_str):
    param = f'python_param {{ module: "rpn.proposal_layer" layer: "ProposalLayer" param_str: "{param_str}" }}'
    return layer("rois", "Python", "scores deltas im_info", param)


@pytest.mark.parametrize(
    "param_str", [r"'feat_stride': 16 \n'scales': !!python/tuple [2, 4]", r"feat_stride: 16\nscales:\n- 2\n- 4.0"]
)
def test_the_python_proposal_layer_is_proposal(param_str):
    found, expected = (model_of(inputs(**SHAPES), text)(values(1)) for text in (python_layer(param_str), PROPOSAL))

    assert_close(np.asarray(found["rois"]), np.asarray(expected["rois"]))


def test_a_param_str_that_is_not_understood_is_refused():
    with pytest.raises(jcaffe.DefinitionError, match="allowed_border"):
        compiled(inputs(**SHAPES), python_layer("{'feat_stride': 16, 'allowed_border': 3}"))


@pytest.mark.parametrize(
    ("kind", "param"),
    [
        ("ROIPooling", ROI_POOLING),
        ("PSROIPooling", "psroi_pooling_param { spatial_scale: 0.0625 output_dim: 2 group_size: 2 }"),
    ],
)
def test_an_images_regions_are_the_same_alone_and_in_a_batch(kind, param):
    model = model_of(inputs(**SHAPES), PROPOSAL, layer("pool", kind, "x rois", param), inner_product("fc", "pool", 3))

    rois, scores = map(np.asarray, model(values(2), ["rois", "fc"]).values())
    alone = model({name: x[1:] for name, x in values(2).items()}, ["rois", "fc"])

    second = rois[:, 0] == 1
    assert 0 < second.sum() < len(rois) < 600
    assert (rois[second, 3:] - rois[second, 1:3] + 1).min() >= 32  # min_size, times the image's scale
    assert (rois[second, 3:] <= (59, 49)).all()
    assert_close((rois[second, 1:], scores[second]), (np.asarray(alone["rois"])[:, 1:], np.asarray(alone["fc"])))


def test_roi_pooling_cuts_bins_in_float32_and_sends_gradients_to_the_maxima():
    x, rois = normal(2, 2, 64, 9), np.float32([(size % 2, 1, 2, size % 20, 2 * size) for size in range(1, 70)])
    model = model_of(inputs(x=x.shape, rois=rois.shape), layer("y", "ROIPooling", "x rois", ROI_POOLING))
    expected, gradient = np.zeros((len(rois), 2, 7, 3), np.float32), np.zeros_like(x)

    def cut(low, high, index, bins):
        step = np.float32(max(high - low + 1, 1)) / np.float32(bins)
        return slice(low + int(np.floor(index * step)), low + int(np.ceil((index + 1) * step)))

    for r, c, i, j in np.ndindex(expected.shape):
        x1, y1, x2, y2 = np.floor(rois[r, 1:] / 2 + 0.5).astype(int).tolist()
        place = (int(rois[r, 0]), c, cut(y1, y2, i, 7), cut(x1, x2, j, 3))
        if x[place].size:
            expected[r, c, i, j] = x[place].max()
            gradient[place] += x[place] == x[place].max()

    assert_close(model({"x": x, "rois": rois})["y"], expected)
    assert_close(jax.grad(lambda x: model({"x": x, "rois": rois})["y"].sum())(x), gradient)


def test_a_region_of_an_image_that_is_not_there_is_an_error():
    model = model_of(inputs(x=(1, 1, 4, 4), rois=(1, 5)), layer("y", "ROIPooling", "x rois", ROI_POOLING))

    with pytest.raises(jcaffe.DataError, match="image of a region"):
        model({"x": normal(1, 1, 4, 4), "rois": [[1, 0, 0, 2, 2]]})
