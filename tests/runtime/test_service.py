"""What a service needs of a model: any array, from any thread, for as long as it runs."""

import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import numpy as np
import pytest

import jcaffe
from jcaffe import dnn, pycaffe
from tests.nets import CLASSIFIER, assert_close, conv, inner_product, inputs, layer, model_of, normal, program_of

SUM = inputs(x=(2, 3)) + layer("y", "Power", "x", "power_param { scale: 2 } loss_weight: 1")
WHOLE = np.arange(6).reshape(2, 3) * 50  # doubling overflows a byte


@pytest.mark.parametrize(
    "x",
    [
        WHOLE.astype(np.float64),
        WHOLE.astype(np.uint8),
        WHOLE.astype(">f4"),
        np.asfortranarray(WHOLE, np.float32),
        WHOLE[::-1].astype(np.float32)[::-1],
        np.repeat(WHOLE, 2, 1).astype(np.float32)[:, ::2],
        WHOLE.tolist(),
        list(WHOLE),
        jax.numpy.asarray(WHOLE, np.uint8),
    ],
    ids=["float64", "uint8", "big-endian", "column-major", "reversed", "strided", "lists", "list of rows", "jax bytes"],
)
def test_any_array_of_numbers_is_taken_everywhere(x):
    model, opencv = model_of(SUM), dnn.readNetFromCaffe(SUM.encode())
    opencv.setInput(x)

    found = [
        model(x)["y"],
        model({"x": x})["y"],
        model.net.apply({}, {}, x)[0]["y"],
        model.net.loss({}, {}, {"x": x})[1][0]["y"],
        opencv.forward(),
        pycaffe.Net.from_model(model).forward(x=x)["y"],
    ]

    assert {(str(y.dtype), str(y.tolist())) for y in found} == {("float32", str((2.0 * WHOLE).tolist()))}


def aligned(shape):
    """JAX reads such an array in place."""
    store = np.ones(np.prod(shape) + 16, np.float32)
    start = -store.ctypes.data % 64 // 4
    return store[start : start + np.prod(shape)].reshape(shape)


def test_an_input_that_is_given_back_is_not_the_callers_array():
    model, x = model_of(SUM), aligned((2, 3))
    blobs = [model(x, "x"), model(x, "x"), model.step(x, "x")[0], model.net.apply({}, {}, x, outputs="x")[0]]

    x[...] = 7

    assert all((blob["x"] == 1).all() for blob in blobs)


@pytest.mark.parametrize("way", ["model", "apply"])
def test_an_input_may_be_refilled_before_the_backward_pass(way):
    model, x = model_of(inputs(x=(1, 64)), inner_product("y", "x", 1)), aligned((1, 64))

    def score(model):
        return (model(x) if way == "model" else model.net.apply(model.params, {}, x)[0])["y"].sum()

    _, backward = jax.vjp(score, model)
    x[...] = 7

    assert (backward(np.float32(1))[0].params["y"]["weight"] == 1).all()


@pytest.fixture
def in_threads():
    """Maps a function over items, all starting at once and taking turns as often as Python can."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)

    def run(function, items):
        barrier = threading.Barrier(len(items))
        with ThreadPoolExecutor(len(items)) as pool:
            return list(pool.map(lambda item: (barrier.wait(), function(item))[1], items))

    yield run
    sys.setswitchinterval(interval)


def test_threads_that_start_together_compile_once(in_threads, compilations):
    model = model_of(CLASSIFIER)

    found = in_threads(model, [normal(2, 3, 8, 8, seed=seed) for seed in range(6)])

    assert (compilations.count("jit(_run_packed)"), compilations.count("jit(pack)")) == (1, 1)
    assert_close(found, [model(normal(2, 3, 8, 8, seed=seed)) for seed in range(6)])


def test_threads_with_their_own_sizes_and_weights_get_their_own_results(in_threads):
    base = model_of(inputs(x=(1, 1, 4, 4)), conv("y", "x", 1, "kernel_size: 1"), platform="cpu")
    base(normal(1, 1, 5, 5))

    def serve(number):
        blobs = {"weight": np.full((1, 1, 1, 1), number, np.float32), "bias": np.zeros(1, np.float32)}
        model = replace(base, params=jax.device_put({"y": blobs}))  # they share what the first has kept
        images = [normal(1, 1, 20 * number + side, 150 - side) for side in range(1, 12)]
        return all(np.array_equal(model(x)["y"], number * x) for x in images)

    assert all(in_threads(serve, range(1, 7)))


def test_packed_weights_go_with_their_last_program(fresh_programs):
    model = model_of(CLASSIFIER)
    model(x := normal(2, 3, 8, 8))
    packed = model._packed.of(model.params, model.state).packed_for(compiled := program_of(model, x))
    folded = [weakref.ref(x) for x in packed.leaves if not any(x is own for own in jax.tree.leaves(model))]

    del compiled, packed
    fresh_programs.clear()
    gc.collect()

    assert folded
    assert not any(array() is not None for array in folded)


def test_blobs_that_can_never_fit_are_refused_before_they_are_made(monkeypatch):
    monkeypatch.setattr("jcaffe.limits.memory", lambda: 1e9)
    model = model_of(inputs(x=(1, 1000)), layer("y", "Tile", "x", "tile_param { tiles: 2000000 }"), platform="cpu")

    with pytest.raises(jcaffe.DataError, match=r"8\.0 GB"):
        model(np.zeros((1, 1000)))


def test_a_large_batch_runs_in_a_thread_that_outlives_the_main_one():
    script = """if True:
        import sys, threading, jax, numpy as np, jcaffe
        net = jcaffe.compile(jcaffe.parse_net(sys.argv[1]))
        model = jcaffe.Model(net, {"y": {"weight": np.ones((8, 1, 1, 1), "f"), "bias": np.ones(8, "f")}}, {})
        model(np.ones((1, 1, 2, 2)))

        def late():
            threading.main_thread().join()
            print(np.unique(model(np.ones((40, 1, 200, 200)))["y"]))

        threading.Thread(target=late).start()
    """
    net = inputs(x=(1, 1, 2, 2)) + conv("y", "x", 8, "kernel_size: 1")

    assert subprocess.check_output([sys.executable, "-c", script, net], text=True) == "[2.]\n"


def test_blobs_that_are_joined_from_tiles_must_fit_too(monkeypatch):
    model = model_of(inputs(x=(1, 1, 8, 8)), conv("y", "x", 64, "kernel_size: 1"))
    monkeypatch.setattr("jcaffe.limits.memory", lambda: 3e8)

    with pytest.raises(jcaffe.DataError, match=r"would take 0\.4 GB"):
        model(np.zeros((1, 1, 1200, 1200), np.float32))


@pytest.mark.parametrize(("slow_shape", "other_shape"), [((1, 5), (1, 6)), ((3, 5), (3, 6))], ids=["exact", "padded"])
def test_planning_one_shape_blocks_no_other_call(slow_shape, other_shape):
    planning, served = threading.Event(), threading.Event()

    class Slow(jcaffe.Elementwise):
        def __call__(self, x):
            if x.shape == (1, 5):
                planning.set()
                assert served.wait(60)
            return x

    model = model_of(inputs(x=(1, 4)), layer("y", "Slow", "x"), layers={"Slow": Slow})
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(model, np.ones(slow_shape))
        assert planning.wait(60)
        found = model(np.ones(other_shape))["y"]
        served.set()

        assert (found.shape, slow.result()["y"].shape) == (other_shape, slow_shape)


def test_threads_that_overflow_together_leave_the_capacity_that_one_does(in_threads):
    decoder = (
        inputs(split=(1, 1, 32768, 1))
        + layer("a", "OctreeGrow", "", "octree_param { curr_depth: 5 full_octree: true batch_size: 1 }")
        + layer("b", "OctreeUpdateLabel", "a split", "octree_param { curr_depth: 5 mask: 1 }")
        + layer("c", "OctreeGrow", "b", "octree_param { curr_depth: 6 }")
    )
    split, alone, shared = (np.arange(32768) < 5000).reshape(1, 1, -1, 1), model_of(decoder), model_of(decoder)

    in_threads(shared, [split] * 6)

    assert shared(split)["c"].room == alone(split)["c"].room


def test_a_derived_function_is_evicted_with_its_program(fresh_programs):
    net = model_of(CLASSIFIER).net
    derived = weakref.ref(net.plan(normal(2, 3, 8, 8)).derived("mine", lambda: jax.jit(abs)))
    assert derived() is not None

    fresh_programs.clear()
    gc.collect()

    assert derived() is None
