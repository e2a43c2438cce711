"""Array functions on channels-last values, `(batch, *spatial, channels)`. Nothing here knows Caffe.

This is the only code that depends on the platform. The CPU gets the variants that XLA compiles well there; GPUs and
TPUs get XLA's own operations.
"""
