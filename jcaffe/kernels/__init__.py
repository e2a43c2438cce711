"""Holds array operations on channels-last values, `(batch, *spatial, channels)`. Nothing here knows Caffe.

This is the only code that depends on the platform. A heavy operation is an `Operation` with two implementations: XLA's
own, and one on the CPU's kernels in `cpu/`.
"""
