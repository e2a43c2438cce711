"""The algorithms that accelerators run give what the CPU's do."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jcaffe.kernels import suppression
from jcaffe.kernels.regions import Bins, bin_max
from jcaffe.kernels.resampling import bilinear
from jcaffe.kernels.suppression import SWEEPS, Suppression
from jcaffe.kernels.target import Target
from tests.nets import RANDOM, assert_close, inputs, layer, model_of, normal

CPU, GPU = Target("cpu"), Target("gpu")


def whole_boxes(random, *shape, extent=12):
    """Returns (..., 4, members). Small whole sides make many overlaps that lie exactly at a threshold."""
    low, size = random.integers(extent, size=(*shape, 2)), random.integers(-1, 11, (*shape, 2))
    return np.float32(np.concatenate([low, low + size], -1)).swapaxes(-1, -2)


@pytest.mark.parametrize(
    ("rule", "most", "most_pairs"),
    [
        (Suppression(0.3), 300, 2**28),
        (Suppression(0.5, pixel=1), 20, 2**28),
        (Suppression(0.0), 20, 0),
        (Suppression(-1.0), 20, 2**28),
        (Suppression(0.9, eta=0.95), 300, 2**28),
    ],
    ids=["all", "pixels", "recomputed", "negative", "eta"],
)
def test_the_fixed_point_is_the_greedy_result(rule, most, most_pairs, monkeypatch):
    monkeypatch.setattr(suppression, "MOST_PAIRS", most_pairs)
    random = np.random.default_rng(0)
    boxes = whole_boxes(random, 50, 3, 70)
    scores = random.choice(np.float32([-np.inf, -1, -0.0, 0.0, 0.5, 1, np.inf]), (50, 3, 70))
    scores[0] = -np.inf

    found, expected = (jax.jit(jax.vmap(lambda b, s, t=t: rule(b, s, most, t)))(boxes, scores) for t in (GPU, CPU))

    jax.tree.map(np.testing.assert_array_equal, found, expected)


@pytest.mark.parametrize(("images", "members"), [(1, 100), (8, 100), (1, 1600)])
def test_the_turns_grow_with_neither_the_batch_nor_the_boxes_kept(images, members):
    random = np.random.default_rng(0)
    boxes = whole_boxes(random, images, 1, members, extent=int(2 * members**0.5))

    kept, turns = jax.jit(jax.vmap(Suppression(0.3).fixed_point))(boxes, normal(images, 1, members))

    assert kept.sum() > images * members / 2
    assert turns.max() == 1


def test_a_chain_of_boxes_that_each_drop_the_next_takes_a_sweep_for_each():
    left = np.arange(5 * SWEEPS, dtype=np.float32)
    boxes = np.stack([left, 0 * left, left + 2, 0 * left + 1])[None]

    kept, turns = jax.jit(Suppression(0.3).fixed_point)(boxes, -left[None])

    np.testing.assert_array_equal(kept[0], left % 2 == 0)
    assert turns == 5


@pytest.mark.parametrize(
    ("size", "dtype"), [((1, 4), jnp.float32), ((16, 17), jnp.bfloat16), ((70, 5), jnp.float32)], ids=str
)
def test_the_sparse_table_finds_the_first_maximum_of_each_bin(size, dtype):
    random = np.random.default_rng(0)
    x = normal(2, *size, 3).round()  # with ties
    x[0, 0, 1, 0], x[1, ..., 1] = np.nan, -np.inf
    images = random.integers(2, size=40, dtype=np.int32)
    rows, columns = (Bins(*np.sort(random.integers(n + 1, size=(2, 40, 3), dtype=np.int32), 0)) for n in size)

    def both_ways(x, target):
        y, pull = jax.vjp(lambda x: bin_max(x, images, rows, columns, target), x)
        return y, *pull(jnp.asarray(normal(*y.shape).round(), dtype))

    x = jnp.asarray(x, dtype)
    found, expected = (jax.jit(both_ways, static_argnums=1)(x, target) for target in (GPU, CPU))
    alone = jax.jit(lambda x: bin_max(x, images, rows, columns, GPU))(x)

    for each, wanted in zip((*found, alone), (*expected, expected[0]), strict=True):
        assert each.dtype == dtype
        np.testing.assert_array_equal(np.float32(each), np.float32(wanted), equal_nan=True)
    assert "while" not in jax.jit(both_ways, static_argnums=1).lower(x, GPU).as_text()


@pytest.mark.parametrize(("old", "new"), [((3, 4), (9, 7)), ((9, 1), (2, 5)), ((4, 6), (4, 1))], ids=str)
def test_the_gradient_of_interpolation_is_a_gather_that_keeps_a_nan_among_its_neighbours(old, new):
    x, diff = normal(2, *old, 3), normal(2, *new, 3)
    diff[0, -1, -1, 0] = np.nan
    gradient = jax.jit(lambda x, diff, t: jax.vjp(lambda x: bilinear(x, new, t), x)[1](diff)[0], static_argnums=2)

    np.testing.assert_allclose(gradient(x, diff, GPU), gradient(x, diff, CPU), atol=1e-5, equal_nan=True)
    halves = gradient.trace(jnp.bfloat16(x), jnp.bfloat16(diff), GPU)
    assert halves.out_info.dtype == jnp.bfloat16
    assert "scatter" not in halves.lower().as_text()


def test_a_recurrent_layer_sums_its_weight_gradient_after_the_loop():
    text = inputs(x=(6, 2, 3), cont=(6, 2)) + layer(
        "y", "LSTM", "x cont", f"recurrent_param {{ num_output: 5 {RANDOM} }}"
    )
    values = {"x": normal(6, 2, 3), "cont": np.float32([[0, 0], [1, 1], [1, 0], [0.5, 1], [0, 1], [1, 1]])}

    def gradient(**options):
        model = model_of(text, platform="gpu", **options)
        function = jax.jit(jax.grad(lambda params: model.net.apply(params, model.state, values)[0]["y"].sum()))
        return function(model.params), function.lower(model.params).as_text()

    (expected, _), (found, _) = gradient(kernels="plain"), gradient()
    rounded, program = gradient(precision="bfloat16")

    assert_close(found, expected)
    assert_close(rounded, expected, 2e-2)  # bfloat16 has 8 bits
    loops = re.findall(r"stablehlo\.while.*", program)
    assert loops
    assert not any("tensor<20x5xf32>" in loop for loop in loops)
