"""Compiles and runs the compiler's programs, and holds all the state that saves work from call to call.

`net` and `model` are the public classes. A model's call goes through `dispatcher`, which asks `shape_policy` for a
shape, `program_cache` for the `compiled` program and `packed_weights` for its weights. `capacity` sizes octrees, and
`disk_cache` keeps programs between runs of the command.
"""

from jcaffe.runtime.buckets import Bucket, bucket_for, padded_batch
from jcaffe.runtime.calls import Blobs, Bucketed, Fetches, Inputs, Result, as_blobs, checked_key
from jcaffe.runtime.capacity import CapacityPlanner
from jcaffe.runtime.compiled import net_identity
from jcaffe.runtime.disk_cache import jit as cached_jit
from jcaffe.runtime.gradients import blob_grads, per_sample_grads
from jcaffe.runtime.model import Model, load
from jcaffe.runtime.net import Net, build, compile
from jcaffe.runtime.trees import Flat, ParameterPath, changed, flatten, merged

__all__ = [
    "Blobs",
    "Bucket",
    "Bucketed",
    "CapacityPlanner",
    "Fetches",
    "Flat",
    "Inputs",
    "Model",
    "Net",
    "ParameterPath",
    "Result",
    "as_blobs",
    "blob_grads",
    "bucket_for",
    "build",
    "cached_jit",
    "changed",
    "checked_key",
    "compile",
    "flatten",
    "load",
    "merged",
    "net_identity",
    "padded_batch",
    "per_sample_grads",
]
