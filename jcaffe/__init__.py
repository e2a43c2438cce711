"""Caffe, reborn in JAX: a prototxt compiles to a pure function over a parameter pytree."""

import importlib.util
from typing import TYPE_CHECKING, Any

from jcaffe import forking as forking  # it must see every fork

if TYPE_CHECKING:
    from jcaffe import octree
    from jcaffe.errors import DataError, DefinitionError, Error, WeightsError
    from jcaffe.formats.definition import parse_net
    from jcaffe.graph import Edge, Graph, Node
    from jcaffe.layers import Blob, Call, DataLayer, Elementwise, Filler, Layer, Settings, layer
    from jcaffe.netspec import L, NetSpec, P
    from jcaffe.padded import Padded
    from jcaffe.runtime import Model, Net, Result, blob_grads, compile, load, per_sample_grads
    from jcaffe.training.run import Run, train
    from jcaffe.training.scoring import evaluate
    from jcaffe.training.solver import Solver

    __version__: str

__all__ = [
    "Blob",
    "Call",
    "DataError",
    "DataLayer",
    "DefinitionError",
    "Edge",
    "Elementwise",
    "Error",
    "Filler",
    "Graph",
    "L",
    "Layer",
    "Model",
    "Net",
    "NetSpec",
    "Node",
    "P",
    "Padded",
    "Result",
    "Run",
    "Settings",
    "Solver",
    "WeightsError",
    "blob_grads",
    "compile",
    "evaluate",
    "layer",
    "load",
    "octree",
    "parse_net",
    "per_sample_grads",
    "train",
]

_HOMES = {
    "errors": ("DataError", "DefinitionError", "Error", "WeightsError"),
    "formats.definition": ("parse_net",),
    "graph": ("Edge", "Graph", "Node"),
    "layers": ("Blob", "Call", "DataLayer", "Elementwise", "Filler", "Layer", "Settings", "layer"),
    "netspec": ("L", "NetSpec", "P"),
    "padded": ("Padded",),
    "runtime": ("Model", "Net", "Result", "blob_grads", "compile", "load", "per_sample_grads"),
    "training.run": ("Run", "train"),
    "training.scoring": ("evaluate",),
    "training.solver": ("Solver",),
}

_MODULES = (
    "callbacks",
    "demo",
    "dnn",
    "equinox",
    "export",
    "linen",
    "nnx",
    "octree",
    "optax",
    "pycaffe",
    "surgery",
    "view",
)
"""The public modules. `__getattr__` imports each at its first use."""


def __getattr__(name: str) -> Any:
    """Imports a name at its first use, so that a command which only converts files never waits for JAX."""
    if name == "__version__":  # pyproject.toml states it
        return importlib.import_module("importlib.metadata").version(__name__)
    if home := next((home for home, names in _HOMES.items() if name in names), None):
        globals()[name] = getattr(importlib.import_module(f"{__name__}.{home}"), name)
        return globals()[name]
    if name.startswith("_") or not name.isidentifier() or not importlib.util.find_spec(f"{__name__}.{name}"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_MODULES, "__version__"})
