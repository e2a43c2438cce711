"""Exports models as ONNX files, and offers what is needed to export a layer of one's own."""

import importlib
import pkgutil

from jcaffe.export import rules
from jcaffe.export.exporting import Exported, to_onnx
from jcaffe.export.registry import rule
from jcaffe.export.tensor import Tensor, op, ops

__all__ = ["Exported", "Tensor", "op", "ops", "rule", "to_onnx"]

for _family in pkgutil.iter_modules(rules.__path__):  # importing a family registers its rules
    importlib.import_module(f"{rules.__name__}.{_family.name}")
