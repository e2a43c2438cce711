"""The kernels stay within their buffers. `python -m checks.kernels` tries many more shapes."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from checks.kernels import cases, guards
from checks.kernels.cases import KINDS, STENCILS, Draw
from checks.kernels.comparison import LANES, check, processor_with
from checks.kernels.guards import Guarded
from jcaffe.kernels.convolution import Convolution, _Pack
from jcaffe.kernels.cpu import custom_call, tuning
from jcaffe.kernels.cpu.processor import host
from jcaffe.kernels.epilogue import NOTHING, Epilogue
from jcaffe.kernels.lrn import AcrossChannels
from jcaffe.kernels.pooling import _Max, _Sum, window_max, window_sum
from jcaffe.kernels.product import linear
from jcaffe.kernels.statistics import standardize
from jcaffe.kernels.target import Target
from jcaffe.kernels.window import Window
from jcaffe.ocnn.kernels import convolution as octree_convolution
from jcaffe.ocnn.kernels.stencils import Stencil
from tests.nets import assert_close, normal

PLAIN = Target(plain=True)
SQUARE = Window((3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", KINDS)
def test_a_random_shape_agrees_with_xla_for_all_lanes_and_threads(kind, seed):
    draw = Draw(100 * KINDS.index(kind) + seed)

    assert check(kind(draw), draw)


@pytest.mark.parametrize("number", range(len(STENCILS)))
def test_every_stencil_of_an_octree(number):
    draw = Draw(number)

    assert check(cases.octree(draw, STENCILS[number]), draw, [LANES[number % 3]])


@pytest.mark.parametrize("tiles", range(1, 27))
def test_a_block_of_any_number_of_winograds_tiles_fits_its_scratch_memory(tiles, monkeypatch):
    monkeypatch.setattr(tuning, "TRANSFORM_WORK", -1e9)
    monkeypatch.setattr(tuning, "SCRATCH_ALIGNMENT", 1)
    x, weight = np.ones((tiles, 1, 1, 8), np.float32), np.ones((3, 8, 3, 3), np.float32)
    op = Convolution.of(Target(cpu=replace(host(), threads=1)), SQUARE, 1, x.shape, 3)

    with guards.guarding(at_end=False) as kernels:
        y = op.fast(*jax.device_put((x, weight)), NOTHING)

    assert "Winograd" in kernels[-1]
    assert_close(y, np.full((tiles, 1, 1, 3), 8), 5e-6)


@pytest.mark.parametrize("at_end", [True, False])
def test_the_guards_stop_an_access_one_float_outside(at_end):
    script = f"""if True:
        import ctypes, resource
        from checks.kernels.guards import Guarded
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        buffer = Guarded((5,), at_end={at_end})
        ctypes.string_at(buffer.array.ctypes.data + {20 if at_end else -4}, 4)
    """

    assert -subprocess.run([sys.executable, "-c", script]).returncode in (signal.SIGSEGV, signal.SIGBUS)


def test_a_result_that_is_not_written_fails_the_comparison(monkeypatch):
    monkeypatch.setattr(guards, "run", lambda *_: None)

    with pytest.raises(AssertionError, match="result 0 is off by nan"):
        check(cases.sum_pooling(Draw(0)), Draw(0), [host().lanes])


@pytest.mark.parametrize("kind", [cases.dense, cases.grouped, cases.depthwise, cases.transposed, cases.winograd])
def test_weights_that_either_implementation_prepares_serve_both(kind, monkeypatch):
    case = kind(Draw(3))
    for name, value in case.tuning.items():
        monkeypatch.setattr(tuning, name, value)
    (x, weight, _), op = jax.device_put(case.operands), case.operation(Target(inference=True))
    pack, plain = _Pack(op.target, op.method), jax.jit(op.plain)
    by_xla = jax.jit(pack.plain)(weight)

    with guards.guarding(at_end=True):
        ours = pack.fast(weight)
        found = [op.fast(x, ours, NOTHING), op.fast(x, by_xla, NOTHING)]

    assert_close([*found, plain(x, ours, NOTHING)], [plain(x, weight, NOTHING)] * 3, 5e-6)


def convolve(target, x):
    return Convolution.of(target, SQUARE, 1, x.shape, 5)(x, normal(5, x.shape[-1], 3, 3), Epilogue(normal(5)))


OPERATIONS = {
    "convolution": convolve,
    "max": lambda target, x: window_max(x, SQUARE, target),
    "sum": lambda target, x: window_sum(x, SQUARE, target),
    "product": lambda target, x: linear(x, normal(5, x.shape[-1]), target),
    "lrn": lambda target, x: AcrossChannels(target, 5, 0.5, 0.75, 1)(x),
    "batch norm": lambda target, x: standardize(
        x, 3, None, 0.1, normal(x.shape[-1]), Epilogue(normal(x.shape[-1])), target
    )[0],
}


def both_ways(operation, target):
    def run(x):
        y, backward = jax.vjp(lambda x: operation(target, x), x)
        return y, backward(normal(*y.shape, seed=1))

    return jax.jit(run)


@pytest.mark.parametrize("shape", [(0, 4, 4, 3), (2, 0, 4, 3), (1, 1, 1, 1)], ids=str)
@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_sizes_of_0_and_1(operation, shape):
    assert_close(*(both_ways(operation, target)(normal(*shape)) for target in (Target(), PLAIN)))


def wide_net(target, x):
    for name in ("lrn", "max", "batch norm"):
        x = OPERATIONS[name](target, x)
    x = Convolution.of(target, SQUARE, 1, x.shape, 64)(x, normal(64, x.shape[-1], 3, 3), NOTHING)
    return OPERATIONS["product"](target, x)


def test_on_xlas_own_pool_any_number_of_threads_gives_the_same_bits(monkeypatch):
    monkeypatch.setattr(tuning, "WORK_FOR_A_THREAD", 1)
    x = normal(3, 17, 19, 50)

    one, *others = (both_ways(wide_net, Target(cpu=replace(host(), threads=n)))(x) for n in (1, 2, 3, 8))

    jax.tree.map(np.testing.assert_array_equal, others, [one] * 3)


def test_many_threads_may_call_at_once(monkeypatch):
    monkeypatch.setattr(tuning, "WORK_FOR_A_THREAD", 1)
    run = both_ways(wide_net, Target(cpu=replace(host(), threads=4)))
    batches, barrier = list(normal(12, 2, 9, 11, 33)), threading.Barrier(12)
    alone = [jax.device_get(run(x)) for x in batches]

    def serve(x):
        barrier.wait()
        return [jax.device_get(run(x)) for _ in range(10)]

    with ThreadPoolExecutor(12) as pool:
        jax.tree.map(np.testing.assert_array_equal, list(pool.map(serve, batches)), [[each] * 10 for each in alone])


def run_sparse(monkeypatch, function, *buffers):
    """Traces a function of huge arrays, and runs its kernels on the buffers. Returns the last one's result."""
    outputs = []

    def traced(*tracers):
        def call(library, settings, operands, shapes, aliases):
            def buffer(x):
                return next((b for b, t in zip(buffers, tracers, strict=True) if t is x), None) or Guarded.copy_of(
                    np.asarray(x)
                )

            results = [Guarded(shape, sparse=True) for shape in shapes]
            guards.run(library, settings, list(map(buffer, operands)), results)
            outputs.append(results[0].array)
            return [jnp.zeros(r.array.shape) if r.array.size > 2**24 else real(r.array) for r in results]

        monkeypatch.setattr(custom_call, "call", call)
        function(*tracers)

    def real(array):
        with jax.core.eval_context():
            return jnp.array(array)

    jax.eval_shape(traced, *(jax.ShapeDtypeStruct(each.array.shape, np.float32) for each in buffers))
    return outputs[-1]


@pytest.fixture(params=LANES)
def target(request):
    return Target(cpu=processor_with(request.param))


class TestOffsetsBeyond32Bits:
    """The buffers have over 2**32 floats, of which a few pages are touched."""

    SIDE, CHANNELS = 16_000, 19
    APART = Window((3, 3), (SIDE // 2 - 2,) * 2, ((0, 0), (0, 0)), (1, 1))
    CLOSE = replace(APART, stride=(3, 3))

    @pytest.fixture
    def images(self):
        """A huge image, and a small one that holds just its nine windows."""
        huge, small = Guarded((1, self.SIDE, self.SIDE, self.CHANNELS), sparse=True), normal(1, 9, 9, self.CHANNELS)
        read = (np.arange(3)[:, None] * self.APART.stride[0] + np.arange(3)).ravel()
        huge.array[0][np.ix_(read, read)] = small[0]
        return huge, small

    @pytest.mark.parametrize("groups", [1, CHANNELS])
    def test_a_convolution_reads_there(self, monkeypatch, target, images, groups):
        (huge, small), weight = images, jnp.asarray(normal(self.CHANNELS, self.CHANNELS // groups, 3, 3))
        op, plain = (
            Convolution.of(t, w, groups, small.shape, self.CHANNELS)
            for t, w in ((target, self.APART), (PLAIN, self.CLOSE))
        )
        expected, packed = plain(small, weight, NOTHING), op.method.pack(weight)

        assert_close(run_sparse(monkeypatch, lambda x: op.method(x, packed, NOTHING), huge), expected, 5e-6)

    def test_a_weight_gradient_reads_there(self, monkeypatch, target, images):
        (huge, small), dy = images, jnp.asarray(normal(1, 3, 3, 5))
        expected = np.einsum("aibjc,abo->ocij", small.reshape(3, 3, 3, 3, -1), dy[0])
        method = Convolution.of(target, self.APART, 1, small.shape, 5).method
        monkeypatch.setattr("jcaffe.kernels.cpu.packing.unpack_sums", lambda *_: None)

        sums = run_sparse(monkeypatch, lambda x: method.weight_gradient(x, dy), huge)

        assert_close(sums.reshape(-1, 3, 3, self.CHANNELS, 5).sum(0).transpose(3, 2, 0, 1), expected)

    @pytest.mark.parametrize("kind", [_Max, _Sum])
    def test_a_pooling_reads_there(self, monkeypatch, target, images, kind):
        huge, small = images

        assert_close(run_sparse(monkeypatch, kind(target, self.APART).fast, huge), kind(PLAIN, self.CLOSE)(small))

    @pytest.mark.parametrize("winograd", [True, False])
    def test_a_convolution_writes_there(self, monkeypatch, target, winograd):
        monkeypatch.setattr(tuning, "TRANSFORM_WORK", -1e9)
        x, weight, total = jnp.asarray(normal(1, 3, 3, 19)), jnp.asarray(normal(21, 19, 3, 3)), 2**29 + 3
        op = Convolution.of(replace(target, winograd=winograd), SQUARE, 1, x.shape, 21)
        expected, packed = op.plain(x, weight, NOTHING), op.method.pack(weight)

        y = run_sparse(monkeypatch, lambda: op.method(x, packed, Epilogue(columns=(total - 21, total))))

        assert bool(op.method.transform) == winograd
        assert_close(y[..., -21:], expected, 5e-6)

    def test_an_octree_reads_there(self, monkeypatch, target):
        huge, small = Guarded((2**28, 19), sparse=True), normal(16, 19)
        huge.array[-16:], weight = small, jnp.asarray(normal(27, 19, 5))
        near = cases.surroundings(np.array([[0, 0, 0], [0, 0, 1]]), 2)
        far = octree_convolution.Structure(jnp.asarray(np.where(near < 0, -1, near + 2**25 - 2)))
        op = octree_convolution._Convolution(target, Stencil.of((3, 3, 3), 1), 2**20)
        expected = op.plain(small, weight, octree_convolution.Structure(jnp.asarray(near)), NOTHING)
        packed = octree_convolution.packing.pack_transposed(weight.reshape(-1, 5), 1, target.processor)
        monkeypatch.setattr(octree_convolution.packing, "pack_transposed", lambda *_: packed)

        assert_close(run_sparse(monkeypatch, lambda x: op.fast(x, weight, far, NOTHING), huge), expected, 5e-6)
