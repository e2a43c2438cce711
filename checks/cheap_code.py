"""Holds the options with which the tests and the checks make XLA compile quickly."""

import json

import jax

CHEAP_CODE = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_llvm_disable_expensive_passes": True,
} | ({"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {})
"""XLA's options for the same kernels as slower machine code, which takes a fraction of the time to make."""

CHEAP_FLAGS = " ".join(f"--{name}={json.dumps(value)}" for name, value in CHEAP_CODE.items())
"""The same options, as `XLA_FLAGS` takes them."""
