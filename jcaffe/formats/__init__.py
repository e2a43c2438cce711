"""Caffe's files, to values and back. Nothing here knows JAX."""
