"""Holds O-CNN's layers. Importing a module registers those in it."""

from jcaffe.ocnn.layers import convolution, data, growth, levels, masks

__all__ = ["convolution", "data", "growth", "levels", "masks"]
