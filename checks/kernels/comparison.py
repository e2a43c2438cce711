"""Runs a case on the kernels for several vector units and numbers of threads, and compares it with XLA's results."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

import jax
import numpy as np

from checks.cheap_code import CHEAP_CODE
from checks.kernels.cases import Case, Draw
from checks.kernels.guards import guarding
from jcaffe.kernels.cpu import tuning
from jcaffe.kernels.cpu.processor import Processor, host
from jcaffe.kernels.cpu.winograd_tiles import Transform
from jcaffe.kernels.target import Target

LANES = (4, 8, 16)
VALUE_TOLERANCE, GRADIENT_TOLERANCE = 5e-6, 2e-5
"""Of an array's largest value, or of 1, which is the size of the terms of its sums."""

# With the smaller values, tiny shapes take many tasks, passes and blocks.
_SMALLER = {
    "TASKS_FOR_A_THREAD": (1, 9),
    "L1": (64, 512),
    "L2": (256, 4096),
    "PASS_WEIGHTS": (64, 1024),
    "BLOCK_INPUTS": (64, 1024),
    "BLOCK_ROWS": ((6, 6), (12, 30)),
    "SPAN_ROWS": (12, 60),
    "WINOGRAD_CACHED_WEIGHTS": (0,),
    "WINOGRAD_BLOCK": (64,),
    "WINOGRAD_TILES": ((2, 6), (6, 12)),
    "OUTER_COLUMNS": (64,),
    "OUTER_BLOCK": (8, 24),
    "OUTER_RESULTS": (64, 2048),
    "MOST_SPLITS": (1, 3),
    "ROWWISE_BLOCK": (64, 1024),
}


def processor_with(lanes: int) -> Processor:
    """Returns a processor that runs on this machine, as LLVM splits the vectors that are too wide for it.

    Like NEON, the one with 4 lanes has no masked loads or stores. Like AVX2, the one with 8 has no masked stores.
    """
    own = host()
    assert own, "This machine has no vector unit that the kernels know."
    if lanes == own.lanes:
        return own
    if own.is_x86:
        own = replace(own, name="haswell", features="+avx,+fma" if lanes == 4 else "+avx2,+fma")
    return replace(own, lanes=lanes, registers=16 if lanes == 8 else 32)


def check(case: Case, draw: Draw, lanes: Iterable[int] = LANES) -> list[str]:
    """Raises `AssertionError` if the kernels are wrong for this case. Returns the name of the kernel of each call."""
    operands = jax.device_put(case.operands)
    wanted = jax.tree.map(lambda x: x.dtype == np.float32, operands)
    results, cotangents, gradients = _expected(case, operands, wanted, draw)
    names = []
    for count in lanes:
        runs = []
        with _tuned(case, draw):
            for threads, at_end in zip((1, draw.between(2, 8)), draw.pick((True, False), (False, True)), strict=True):
                op = case.operation(Target(cpu=replace(processor_with(count), threads=threads)))
                assert not case.winograd or op.method.transform.side == case.winograd
                with guarding(at_end) as called:
                    found = op.fast(*operands)
                    # XLA's results go in, as one that rounds to the other side of a bound has another gradient.
                    back = op.fast_gradients(operands, results, cotangents, wanted) if case.has_gradients else None
                names += called
                runs.append(_counted(case, found, _floats(back, wanted)))
        where = f"{op}, for {jax.tree.map(np.shape, operands)}"
        for name, expected in _counted(case, results, gradients).items():
            one, several = (run[name] for run in runs)
            assert one.shape == expected.shape, f"{name} has the shape {one.shape} in {where}"
            error = np.abs(one - expected).max() / max(np.abs(expected[expected > -1e38]).max(initial=0), 1)
            assert error <= (VALUE_TOLERANCE if "result" in name else GRADIENT_TOLERANCE), (
                f"{name} is off by {error:.1e} in {where}"
            )
            assert one.tobytes() == several.tobytes(), f"{name} depends on the threads or the addresses in {where}"
    return names


def _expected(case: Case, operands: Any, wanted: Any, draw: Draw) -> tuple[Any, Any, list[Any]]:
    op = case.operation(Target(plain=True))
    shapes, structure = jax.tree.flatten(jax.eval_shape(op.plain, *operands))
    first, *others = (draw.normal(*each.shape) for each in shapes)
    cotangents = jax.device_put(structure.unflatten([first * case.y_mask, *others]))

    def both_ways(operands: Any, cotangents: Any) -> Any:
        results, backward = jax.vjp(op.plain, *operands)
        return results, _floats(backward(cotangents) if case.has_gradients else None, wanted)

    results, gradients = jax.jit(both_ways, compiler_options=CHEAP_CODE)(operands, cotangents)
    return results, cotangents, gradients


def _floats(gradients: Any, wanted: Any) -> list[Any]:
    """Returns the gradients of the operands that have one."""
    flags, structure = jax.tree.flatten(wanted)
    leaves = structure.flatten_up_to(gradients) if gradients else []
    return [leaf for leaf, flag in zip(leaves, flags, strict=False) if flag]


def _counted(case: Case, results: Any, gradients: list[Any]) -> dict[str, np.ndarray]:
    """Returns all arrays by name, with zeros for the values that do not count."""
    groups = ("result", jax.tree.leaves(results), case.y_mask), ("gradient", gradients, case.dx_mask)
    return {
        f"{kind} {i}": np.where(i > 0 or mask, np.asarray(array), np.float32(0))
        for kind, arrays, mask in groups
        for i, array in enumerate(arrays)
    }


@contextmanager
def _tuned(case: Case, draw: Draw) -> Iterator[None]:
    """Scratch memory is not rounded up, so that a guard page follows the very last float that a kernel asks for."""
    constants = {name: draw.pick(getattr(tuning, name), *values) for name, values in _SMALLER.items()}
    constants |= {"WORK_FOR_A_THREAD": 1, "SCRATCH_ALIGNMENT": 1, **case.tuning}
    every = Transform.choices

    def choices(size: int) -> list[Transform]:
        return [each for each in every(size) if case.winograd in (None, each.side)]

    with mock.patch.multiple(tuning, **constants), mock.patch.object(Transform, "choices", choices):
        yield
