"""Builds and edits a net's definition in Python, with pycaffe's syntax."""

from jcaffe.netspec.layers import L, Top
from jcaffe.netspec.settings import P
from jcaffe.netspec.spec import NetSpec

__all__ = ["L", "NetSpec", "P", "Top"]
