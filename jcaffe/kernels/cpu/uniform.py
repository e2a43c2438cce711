"""Holds the kernel that draws what `np.random.default_rng(words).random()` does, for many seeds at once.

NumPy takes longer to seed a generator than a small batch takes to read. It keeps these two algorithms, `SeedSequence`
and `PCG64`, fixed from version to version.
"""

import itertools
from collections.abc import Callable

import numpy as np

from jcaffe.kernels.cpu.direct_call import call
from jcaffe.kernels.cpu.emitter import DOUBLE, INT, INT32, Code, Type, Value
from jcaffe.kernels.cpu.processor import Processor

_WIDE = Type("i128")
_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645


def uniform(processor: Processor, seeds: np.ndarray, count: int) -> np.ndarray:
    """Returns (N, count) numbers in [0, 1) from (N, 4) uint32 seeds. Zeros at the end of a seed make no difference."""
    seeds = np.ascontiguousarray(seeds, np.uint32).reshape(-1, 4)
    call(_uniform, processor, (), out := np.empty((len(seeds), count)), seeds, len(seeds), count)
    return out


def _uniform(code: Code, *args: Value) -> None:
    out, seeds, rows, count = args[0].pointer(DOUBLE), args[1].pointer(INT32), *args[2:]
    for row in code.range(rows):
        words = [word.zero_extended(_WIDE) for word in _seed_sequence([seeds[4 * row + index] for index in range(4)])]
        start, stream = (
            words[at + 1] * 2**96 | words[at] * 2**64 | words[at + 3] * 2**32 | words[at + 2] for at in (0, 4)
        )
        increment = 2 * stream + 1
        state = code.variable((increment + start) * _MULTIPLIER + increment)
        for at in code.range(count):
            state.value = current = state.value * _MULTIPLIER + increment
            high, low = (code.emit(INT, f"trunc {half} to {INT}") for half in (current >> 64, current))
            bits = code.call("llvm.fshr.i64", INT, high ^ low, high ^ low, high >> 58)
            out[row * count + at] = (bits >> 11).to(DOUBLE) * 2.0**-53


def _seed_sequence(entropy: list[Value]) -> list[Value]:
    """Returns the first eight words of state that `np.random.SeedSequence` makes of four."""
    hashed = _hash(0x43B0D7E5, 0x931E8875)
    pool = list(map(hashed, entropy))
    for source, target in itertools.permutations(range(4), 2):
        mixed = 0xCA01F9DD * pool[target] - 0x4973F715 * hashed(pool[source])
        pool[target] = mixed ^ mixed >> 16
    return list(map(_hash(0x8B51F9DD, 0x58F38DED), 2 * pool))


def _hash(constant: int, multiplier: int) -> Callable[[Value], Value]:
    """Returns a hash of 32-bit words, whose constant changes at each use."""

    def hashed(word: Value) -> Value:
        nonlocal constant
        word, constant = word ^ constant, constant * multiplier % 2**32
        product = word * constant
        return product ^ product >> 16

    return hashed
