"""Tells which of Caffe's layers share memory, which shows in pycaffe and limits what may run in place."""

from jcaffe.formats.schema import LayerParameter


def shares_memory(spec: LayerParameter) -> bool:
    """Tells whether Caffe gives a layer's tops the memory of its bottom, with `ShareData`, and computes nothing."""
    is_view = spec.type in ("Concat", "Flatten", "Reshape", "Split") or (spec.type == "Slice" and len(spec.top) == 1)
    return is_view and len(spec.bottom) == 1
