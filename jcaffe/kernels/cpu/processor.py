"""Describes a processor, as far as the kernels need to know it."""

import functools
import os
from dataclasses import dataclass

from jcaffe.limits import CORES


@dataclass(frozen=True)
class Processor:
    """A vector unit, and the names by which LLVM knows it."""

    triple: str
    name: str
    features: str
    lanes: int  # floats in a vector
    registers: int  # that hold a vector each
    threads: int = CORES

    @property
    def loads_masked(self) -> bool:
        """Tells whether loading part of a vector is as quick as loading all of it."""
        return "+avx2" in self.features

    @property
    def stores_masked(self) -> bool:
        """Tells whether storing part of a vector is as quick as storing all of it."""
        return "+avx512f" in self.features

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def __repr__(self) -> str:
        return f"Processor({self.name!r}, lanes={self.lanes}, registers={self.registers}, threads={self.threads})"


@functools.cache
def host() -> Processor | None:
    """Returns this machine's processor, or None unless it has AVX2, AVX-512 or NEON, under Linux or macOS."""
    from llvmlite import binding as llvm  # here, as a program for a GPU does without it

    if os.name != "posix":
        return None
    triple, name = llvm.get_process_triple(), llvm.get_host_cpu_name()
    if triple.startswith(("aarch64-", "arm64-")):
        return Processor(triple, name, "+neon", lanes=4, registers=32)
    if not triple.startswith("x86_64"):
        return None
    features = llvm.get_host_cpu_features()
    if all(features.get(f"avx512{part}") for part in ("f", "vl", "dq", "bw")):
        return Processor(triple, name, features.flatten(), lanes=16, registers=32)
    if features.get("avx2") and features.get("fma"):
        return Processor(triple, name, features.flatten(), lanes=8, registers=16)
    return None
