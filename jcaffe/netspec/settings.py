"""Converts Python values to the settings of a layer, and defines the enum table `P`."""

import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message
from google.protobuf.text_encoding import CEscape

from jcaffe.errors import DefinitionError, located, quoted, suggest
from jcaffe.formats import schema, text
from jcaffe.formats.schema import LayerParameter

CONVOLUTIONS = (
    *("Convolution", "ConvolutionDepthwise", "Deconvolution", "DepthwiseConvolution", "NdConvolution"),
    *("OctreeConv", "OctreeDeconv"),
)
_UNFOLDINGS = ("Im2col", "Octree2Col")

# A type's block is the one whose message is named after it, except for these.
_OWN_BLOCKS = {
    field.message_type.name.removesuffix("Parameter"): field.name
    for field in LayerParameter.DESCRIPTOR.fields
    if field.message_type and field.name.endswith("_param")
} | {
    **dict.fromkeys((*CONVOLUTIONS, *_UNFOLDINGS), "convolution_param"),
    "LSTM": "recurrent_param",
    "NdPooling": "pooling_param",
    "Normalize": "norm_param",
    "NormalizeBBox": "normalize_bbox_param",
    "OctreeDataBase": "data_param",
    "ReLU": "relu_param",
    "ReLU6": "relu6_param",
    "RNN": "recurrent_param",
    "SoftmaxWithLoss": "softmax_param",
}


class UnknownName(DefinitionError, AttributeError):
    """A failed lookup by attribute, which `hasattr`, `copy` and `pickle` must recognise as one."""


def configure(layer: LayerParameter, settings: Mapping[str, Any]) -> None:
    """Sets each keyword on the block of the layer that has such a field, or else on the layer itself."""
    blocks = blocks_of(layer)
    owners = {name: owner for owner in (layer, *reversed(blocks)) for name in owner.DESCRIPTOR.fields_by_name}
    for name, value in settings.items():
        if name in owners:
            assign(owners[name], {name: value})
        elif name.endswith("_param") and name.isidentifier() and layer.type not in _OWN_BLOCKS:
            with located(name):
                _assign_unknown(layer, name, value)
        else:
            hint = suggest(layer.type, _OWN_BLOCKS) if layer.type not in _OWN_BLOCKS and _is_setting(name) else ""
            hint = hint or suggest(name, [*owners, "in_place", "ntop"])
            raise DefinitionError(f'the type "{layer.type}" has no setting "{name}".{hint}')


def assign(message: Message, settings: Mapping[str, Any]) -> None:
    """Sets the fields of `message`. Raises `DefinitionError` for an unknown field or a value of the wrong kind.

    A dict sets some fields of a block, a list replaces a repeated field, and None clears a field.
    """
    fields = message.DESCRIPTOR.fields_by_name
    for name, value in settings.items():
        if name not in fields:
            raise DefinitionError(f'there is no setting "{name}".{suggest(str(name), fields)}')
        with located(name):
            _assign(message, fields[name], value.tolist() if hasattr(value, "tolist") else value)


def default_to_xavier(layer: LayerParameter) -> None:
    """Sets a missing `weight_filler` to xavier. Caffe would start the weights at zero, from which no net learns."""
    for block in blocks_of(layer) if layer.type not in _UNFOLDINGS else ():
        if hasattr(block, "weight_filler") and not block.HasField("weight_filler"):
            block.weight_filler.type = "xavier"


def blocks_of(layer: LayerParameter) -> list[Any]:
    """Returns the parameter blocks that take a layer's keywords, in order of precedence.

    `transform_param` comes first, because a data block's own `scale` and `mirror` are relics that Caffe ignores.
    """
    names = ["transform_param"] if layer.type in ("Data", "ImageData", "WindowData") else []
    names += [_OWN_BLOCKS[layer.type]] if layer.type in _OWN_BLOCKS else []
    names += ["loss_param"] if layer.type.endswith("Loss") else []
    names += ["octree_param"] if layer.type.startswith("Octree") else []
    return [getattr(layer, name) for name in names]


def _is_setting(name: str) -> bool:
    return any(hasattr(getattr(LayerParameter(), block), name) for block in _OWN_BLOCKS.values())


def _assign(message: Message, field: Any, value: Any) -> None:
    target = getattr(message, field.name)
    try:
        if value is None:
            message.ClearField(field.name)
        elif isinstance(target, Message):
            _merge(target, value)
        elif not hasattr(target, "extend"):
            setattr(message, field.name, _scalar(field, value))
        else:
            is_one = not _is_list(value) or (field.message_type is not None and _is_shape(value))
            items = [value] if is_one else list(value)
            del target[:]
            for item in items:
                if field.message_type:
                    _merge(target.add(), item)
                else:
                    target.append(_scalar(field, item))
    except (TypeError, ValueError):
        raise DefinitionError(f"expected {_expected(field)}, not {value!r}.") from None


def _assign_unknown(layer: LayerParameter, name: str, changes: Any) -> None:
    """Sets a block that the schema lacks. It is kept as text, just as one that is read from a file is."""
    if not isinstance(changes, Mapping | None):
        raise DefinitionError(f"expected a dict, not {changes!r}.")
    lines = []
    for old in [old for old in layer.unknown if old.path == [name]]:
        entries = [entry for block in text.entries(old.text)[0].blocks for entry in block.entries]
        lines += [old.text[entry.start : entry.end] for entry in entries if entry.name not in (changes or ())]
        layer.unknown.remove(old)
    if changes is not None:
        layer.unknown.add(path=[name], text=" ".join([name, "{", *lines, *_as_text(changes), "}"]))


def _as_text(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, given in settings.items():
        if not str(name).isidentifier():
            raise DefinitionError(f"{name!r} cannot be the name of a setting.")
        given = given.tolist() if hasattr(given, "tolist") else given
        for value in given if _is_list(given) else [given]:
            if isinstance(value, Mapping):
                yield from (name, "{", *_as_text(value), "}")
            elif isinstance(value, str | os.PathLike):
                yield f'{name}: "{CEscape(os.fsencode(value), as_utf8=False)}"'
            elif isinstance(value, numbers.Real):
                yield f"{name}: {str(value).lower()}"
            elif value is not None:
                raise DefinitionError(f"{name}: expected a number, a bool, a string or a dict, not {value!r}.")


def _merge(block: Message, value: Any) -> None:
    if isinstance(block, schema.BlobShape) and _is_shape(value):
        value = {"dim": value}
    if isinstance(value, Mapping):
        block.SetInParent()
        assign(block, value)
    else:
        block.MergeFrom(value)


def _scalar(field: Any, value: Any) -> Any:
    if field.enum_type and isinstance(value, str):
        return _enum_values([field.enum_type]).get(value.upper())
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _is_shape(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(isinstance(n, numbers.Integral) for n in value)


def _expected(field: Any) -> str:
    if field.message_type:
        return f"a dict with some of {quoted(field.message_type.fields_by_name)}"
    if field.enum_type:
        return f"one of {quoted(field.enum_type.values_by_name)}"
    return {
        field.CPPTYPE_BOOL: "True or False",
        field.CPPTYPE_FLOAT: "a number",
        field.CPPTYPE_STRING: "a string",
        field.CPPTYPE_UINT32: "an integer that is not negative",
    }.get(field.cpp_type, "an integer")


def _enum_values(enums: Iterable[Any]) -> dict[str, int]:
    return {value.name: value.number for enum in enums for value in enum.values}


@dataclass(frozen=True)
class Constants:
    """A table whose entries are attributes."""

    _name: str = ""
    _entries: Mapping[str, Any] | None = None

    def __getattr__(self, name: str) -> Any:
        entries = self._entries or {}
        if name not in entries:
            hint = suggest(name, entries) or f" It has {quoted(entries)}."
            raise UnknownName(f'{self._name} has no "{name}".{hint}')
        return entries[name]

    def __dir__(self) -> Iterable[str]:
        return self._entries or ()


def _constants() -> Constants:
    messages = schema.DESCRIPTOR.message_types_by_name.items()
    enums = {name.removesuffix("Parameter"): message.enum_types for name, message in messages if message.enum_types}
    enums["Phase"] = [schema.Phase.DESCRIPTOR]
    return Constants("P", {name: Constants(f"P.{name}", _enum_values(types)) for name, types in enums.items()})


P = _constants()
"""The values of the schema's enums: `P.Pooling.MAX`, `P.Data.LMDB`, `P.Phase.TRAIN`."""
