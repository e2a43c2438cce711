"""What an octree ten times as large as a usual one costs, in CPU time: `python -m checks.octrees`."""

import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np

import jcaffe
from jcaffe import L, octree

SIZES = {"usual": (5, 15_000, 1.0), "ten times": (7, 150_000, 0.45)}  # depth, points and the ellipsoid's thickness


def jobs(depth: int, count: int, thickness: float, path: Path) -> Iterator[tuple[str, Callable]]:
    normals = np.random.default_rng(0).normal(size=(count, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    points = octree.Points(normals * [1, 0.8, 0.7 * thickness], normals)
    tree = octree.build(points, depth=depth)
    print(f"Depth {depth}, {count:,} points, {sum(tree.counts):,} nodes")
    yield "build", lambda: octree.build(points, depth=depth)
    yield "write and read", lambda: (octree.write(path, tree), octree.read(path))
    yield "batch 8", lambda: octree.batch([tree] * 8)

    n = jcaffe.NetSpec()
    n.x = x = L.OctreeDataBase(data_param={"batch_size": 8}, octree_param={"curr_depth": depth})
    for _ in range(2):
        x = L.OctreeConv(x, convolution_param={"num_output": 16, "kernel_size": 3}, octree_param={"curr_depth": depth})
    n.loss = L.Reduction(x, loss_weight=1e-6)
    solver = jcaffe.Solver(net=n, base_lr=1e-3)
    state = solver.init(jax.random.key(0))
    yield "training step on 8", lambda: jax.block_until_ready(solver.step(state, {"octree": [tree] * 8}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for size in SIZES.values():
            for name, job in jobs(*size, Path(folder, "shape.octree")):
                best = min(timeit.repeat(job, timer=time.process_time, number=1, repeat=6))
                print(f"  {name}: {1000 * best:.2f} ms of CPU time")
