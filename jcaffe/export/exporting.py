"""Defines `to_onnx`, which translates a model, checks the result and writes it."""

from dataclasses import dataclass, field
from typing import Any

from jcaffe.errors import DefinitionError, Error
from jcaffe.export import check as checking
from jcaffe.export.translate import translate
from jcaffe.formats import files
from jcaffe.runtime import Model

_LARGEST_FILE = 2**31 - 1  # protobuf stops here

Shapes = dict[str, tuple[int | str, ...]]


@dataclass(frozen=True)
class Exported:
    """An ONNX model, with the shapes of its inputs and outputs. A name in a shape stands for a dynamic axis."""

    onnx: Any = field(repr=False)  # an `onnx.ModelProto`
    inputs: Shapes
    outputs: Shapes
    difference: float | None  # the largest that the check found, as a fraction of a blob's largest value


def to_onnx(model: Model, path: files.StrPath | None = None, *, free: str = "all", check: bool = True) -> Exported:
    """Exports a model with Caffe's names for its blobs, and writes it to `path` if there is one.

    Args:
        free: the sizes to leave free, as far as the net allows: "all" (batch, height and width), "batch" or "none".
        check: runs the result in ONNX Runtime, and raises before anything is written unless it agrees with `model`.

    Raises:
        DefinitionError: a layer cannot be exported, the net is in float64, or `free` is not valid.
        Error: the weights are above 2 GB, or the check fails.
    """
    if not isinstance(model, Model):
        raise Error(f"to_onnx needs a Model, as jcaffe.load gives, not a {type(model).__name__}.")
    if model.net.options.precision == "float64":
        raise DefinitionError(
            'Not supported: exporting a net with precision="float64". Compile it with precision="float32", which takes '
            "the same params and state."
        )
    size = 4 * sum(array.size for blobs in (*model.params.values(), *model.state.values()) for array in blobs.values())
    if size > _LARGEST_FILE:
        raise Error(f"The weights take {size} bytes, and an ONNX file holds at most 2 GB.")
    translation = translate(model, free)
    difference = checking.check(model, translation) if check else None
    if path is not None:
        with files.replacing(path, Error) as draft:
            draft.write_bytes(translation.onnx.SerializeToString())
    graph = translation.onnx.graph
    return Exported(translation.onnx, _shapes(graph.input), _shapes(graph.output), difference)


def _shapes(values: Any) -> Shapes:
    return {
        value.name: tuple(size.dim_param or size.dim_value for size in value.type.tensor_type.shape.dim)
        for value in values
    }
