"""jcaffe's side of the octree suite."""

from collections.abc import Callable

import jax

import jcaffe
from benchmarks.engines.on_jcaffe import VERSION, choose_platform  # noqa: F401
from jcaffe import octree
from jcaffe.kernels.target import Target
from jcaffe.layers.call import Sizes
from jcaffe.ocnn.kernels.convolution import Structure, convolve
from jcaffe.ocnn.kernels.stencils import Stencil
from jcaffe.padded import resized


def convolution(case: dict, inputs: dict) -> Callable:
    """On a row for each node, as values pass between a net's layers. It finds the neighbours anew at each call."""
    batch, depth = octree.batch(case["octrees"]), case["level"]
    target, stencil = Target(choose_platform(case), case["precision"]), Stencil.of((3, 3, 3), 1)

    @jax.jit
    def both_ways(batch: octree.Batch, x: jax.Array, weight: jax.Array, diff: jax.Array) -> tuple:
        level = Structure(batch.surroundings(depth), batch.levels[depth].count // 8)
        y, pull = jax.vjp(lambda *each: convolve(*each, level, stencil, target, Sizes().workspace), x, weight)
        return y, *pull(diff)

    x, diff = (resized(inputs[name], batch.room[depth]) for name in ("x", "diff"))
    arguments = jax.device_put((batch, x, inputs["weight"], diff))

    def run() -> list:
        y, x_diff, weight_diff = jax.block_until_ready(both_ways(*arguments))
        return [*(jcaffe.Padded(each, len(inputs["x"])) for each in (y, x_diff)), weight_diff]

    return run


def step(case: dict, inputs: dict) -> Callable:
    choose_platform(case)
    settings = {"base_lr": 1e-3, "momentum": 0.9, "weight_decay": 5e-4, "precision": case["precision"]}
    solver, octrees = jcaffe.Solver(net=case["definition"], **settings), list(map(octree.read, case["octrees"]))
    state = solver.init(jax.random.key(0), case["weights"])

    def run() -> list:
        nonlocal state
        state, metrics = jax.block_until_ready(solver.step(state, {"octree": octrees, "label": inputs["label"]}))
        return [float(metrics["loss"])]

    return run


def build(case: dict, inputs: dict) -> Callable:
    return lambda: [octree.build(inputs["points"], inputs["normals"], depth=5, offset=0).counts]


def Inference(case: dict, inputs: dict) -> Callable:
    return {"convolution": convolution, "step": step, "build": build}[case["part"]](case, inputs)
