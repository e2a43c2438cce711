"""Limits the sizes that a file may declare. Each limit is far above any real net, and is checked before allocating."""

import math
from collections.abc import Iterable

from jcaffe.errors import DefinitionError, Error
from jcaffe.resources import memory, usable_cores

Shape = tuple[int, ...]

NESTING = 64  # blocks in a prototxt, and groups in an HDF5 file
LAYERS = 100_000
AXES, VALUES = 32, 2**31 - 1  # of one blob, as in Caffe
PROTOBUF_BYTES = 2**31 - 1  # Caffe's reader stops here
HDF5_BYTES, HDF5_EXPANSION = 2**26, 2048  # a file unpacks to the larger of these bytes and this multiple of its size

CORES = usable_cores()


def dimensions(sizes: Iterable[int], kind: type[Error] = DefinitionError) -> Shape:
    """Returns a declared shape as a tuple. Raises `kind` if it has too many axes or values, or a negative axis.

    Axes of length 0 are left out of the count of values, so that they cannot hide a huge axis.
    """
    shape = tuple(sizes)
    if len(shape) > AXES:
        raise kind(f"a blob has at most {AXES} axes, not {len(shape)}.")
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > VALUES:
        raise kind(f"a blob has under 2^31 values and no negative axis, unlike one of shape {shape}.")
    return shape


def check_memory(size: int, what: str, kind: type[Error]) -> None:
    """Raises `kind` if `size` bytes could never fit in memory. `what` starts the message.

    The system might otherwise grant the allocation, and kill the process as it is filled.
    """
    if size > 2**28 and size > (most := memory()):
        raise kind(f"{what} would take {size / 1e9:.1f} GB, but this process can have {most / 1e9:.1f} GB of memory.")
