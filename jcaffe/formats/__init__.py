"""Reads and writes Caffe's file formats. Nothing here imports JAX."""
