"""Holds the layers, with one file for each family, and exports what is needed to write a new one."""

import importlib
import pkgutil

from jcaffe.formats.unknown import Settings
from jcaffe.layers.base import MANY, Affine, Blob, Elementwise, Flow, Layer, Layout, Mixing
from jcaffe.layers.call import Call
from jcaffe.layers.custom_data import DataLayer
from jcaffe.layers.fillers import Filler
from jcaffe.layers.registry import layer

__all__ = [
    "MANY",
    "Affine",
    "Blob",
    "Call",
    "DataLayer",
    "Elementwise",
    "Filler",
    "Flow",
    "Layer",
    "Layout",
    "Mixing",
    "Settings",
    "layer",
]

for _family in pkgutil.walk_packages(__path__, f"{__name__}."):  # importing a family registers its layers
    importlib.import_module(_family.name)
