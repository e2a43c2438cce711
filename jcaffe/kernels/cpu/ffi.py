"""Declares the parts of XLA's foreign function interface that we read (jaxlib's `xla/ffi/api/c_api.h`).

Each begins with its own size. XLA only ever appends fields, unless it changes the major version.
"""

from ctypes import Structure, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

MAJOR_VERSION, MINOR_VERSION = 0, 3
METADATA_EXTENSION, FAILED_PRECONDITION = 1, 9


def _structure(name: str, **fields: Any) -> Any:
    return type(name, (Structure,), {"_fields_": [("struct_size", c_size_t), *fields.items()]})


def _extensible(name: str, **fields: Any) -> Any:
    return _structure(name, extension=c_void_p, **fields)


Version = _extensible("Version", major=c_int32, minor=c_int32)
Metadata = _structure("Metadata", version=Version, traits=c_int32)
MetadataExtension = _structure("MetadataExtension", type=c_int32, next=c_void_p, metadata=c_void_p)
Api = _extensible(
    "Api", version=Version, internal=c_void_p, create_error=c_void_p, unused=c_void_p * 10, schedule=c_void_p
)
ErrorRequest = _extensible("ErrorRequest", message=c_void_p, code=c_int32)
ScheduleRequest = _extensible("ScheduleRequest", context=c_void_p, function=c_void_p, argument=c_void_p)
Buffer = _extensible("Buffer", dtype=c_int32, data=c_void_p, rank=c_int64, dimensions=c_void_p)
Buffers = _extensible("Buffers", count=c_int64, types=c_void_p, items=c_void_p)
Attributes = _extensible("Attributes", count=c_int64, types=c_void_p, names=c_void_p, items=c_void_p)
CallFrame = _extensible(
    "CallFrame", api=c_void_p, context=c_void_p, stage=c_int32, operands=Buffers, results=Buffers, attributes=Attributes
)


class ArrayAttribute(Structure):
    _fields_ = (("dtype", c_int32), ("size", c_size_t), ("data", c_void_p))


def size(structure: Any) -> int:
    """Returns what XLA puts in `struct_size`, which leaves out any padding after the last field."""
    last = getattr(structure, structure._fields_[-1][0])
    return last.offset + last.size
