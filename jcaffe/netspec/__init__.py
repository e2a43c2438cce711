"""Building and editing a net's definition in Python, spelt as in pycaffe."""

from jcaffe.netspec.layers import L, Top
from jcaffe.netspec.settings import P
from jcaffe.netspec.spec import NetSpec

__all__ = ["L", "NetSpec", "P", "Top"]
