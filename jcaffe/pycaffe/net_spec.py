"""Defines pycaffe's `NetSpec`, `layers` and `params`. Unlike jcaffe's own, they keep Caffe's default zero fillers."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from google.protobuf.message import Message

from jcaffe.errors import DefinitionError, suggest
from jcaffe.formats.schema import LayerParameter, NetParameter
from jcaffe.netspec import P
from jcaffe.netspec import layers as ours
from jcaffe.netspec.layers import LayerSpec, written
from jcaffe.netspec.settings import UnknownName, assign
from jcaffe.pycaffe.proto import caffe_pb2

_unfilled = ours.Layers(lambda _: None)


class NotATop(DefinitionError, TypeError):
    """Raised for a value that should be a top. It is a `TypeError`, as in pycaffe."""


class Top(ours.Top):
    """Top number `n` of the layer `fn`."""

    def __init__(self, fn: "Function", n: int) -> None:
        super().__init__(fn, n)

    fn = property(lambda self: self.layer)
    n = property(lambda self: self.position)


class Function(LayerSpec):
    """A call of `L.Type(*inputs, **params)`. As in Caffe, edits to its attributes count until the net is written."""

    def __init__(self, type_name: str, inputs: Sequence[Any], params: dict[str, Any]) -> None:
        for position, bottom in enumerate(inputs):
            if not isinstance(bottom, ours.Top | str):
                raise NotATop(f"{type_name} input {position} is not a Top (type is {type(bottom)})")
        getattr(_unfilled, type_name)(*inputs, **params)  # which raises at the line that has the mistake
        self.type_name, self.inputs, self.params = type_name, inputs, params
        self.ntop, self.in_place = params.pop("ntop", 1), params.pop("in_place", False)

    @property
    def settings(self) -> LayerParameter:  # type: ignore[override]
        return getattr(_unfilled, self.type_name)(ntop=0, **_pruned(self.params)).settings

    @property
    def tops(self) -> tuple[Top, ...]:
        return tuple(Top(self, position) for position in range(self.ntop))

    bottoms = property(lambda self: tuple(self.inputs))
    top_count = property(lambda self: self.ntop)


def _pruned(value: Any) -> Any:
    """Returns settings without their empty dicts. As in Caffe, those write no block, unless they are in a list."""
    if isinstance(value, list | tuple):
        return list(map(_pruned, value))
    if not isinstance(value, Mapping):
        return value
    pruned = {name: _pruned(each) for name, each in value.items()}
    return {name: each for name, each in pruned.items() if not isinstance(each, dict) or each}


class Layers:
    """A factory of layers: `L.Type(*bottoms, ntop=1, in_place=False, **settings)` returns a top, or `ntop` tops."""

    def __getattr__(self, type_name: str) -> Callable[..., Any]:
        getattr(_unfilled, type_name)

        def call(*inputs: Any, **settings: Any) -> Any:
            layer = Function(type_name, inputs, settings)
            return layer if layer.ntop == 0 else layer.tops[0] if layer.ntop == 1 else layer.tops

        return call


class Parameters:
    """The values of the schema's enums, as in `P.Pooling.MAX`."""

    def __getattr__(self, name: str) -> Any:
        return getattr(P, name)


layers, params = Layers(), Parameters()


def param_name_dict() -> dict[str, str]:
    """Maps the name of each settings message to that of its field, both without their endings."""
    blocks = ((field.message_type, field.name) for field in caffe_pb2.LayerParameter.DESCRIPTOR.fields)
    return {
        message.name.removesuffix("Parameter"): name.removesuffix("_param")
        for message, name in blocks
        if message and name.endswith("_param")
    }


_param_names = param_name_dict()


def assign_proto(proto: Message, name: str, val: Any) -> None:
    """Sets a field from a value, a dict or a list. As in Caffe, a repeated field keeps what it has and grows."""
    addition = type(proto)()
    assign(addition, {name: val})
    proto.MergeFrom(addition)


def to_proto(*tops: ours.Top | LayerSpec) -> NetParameter:
    """Returns the net of the layers that these tops need, with names made from their types."""
    return _net(tops, {})


class NetSpec:
    """A net under construction. `n.conv1 = L.Convolution(n.data, ...)` names a layer and its top.

    `n.tops` holds all the names.
    """

    tops: OrderedDict[str, ours.Top | LayerSpec]

    def __init__(self) -> None:
        vars(self)["tops"] = OrderedDict()

    def __getitem__(self, name: str) -> ours.Top | LayerSpec:
        tops = vars(self).get("tops", {})
        if name not in tops:
            raise UnknownName(f'The net has no top "{name}".{suggest(str(name), tops)}')
        return tops[name]

    def __setitem__(self, name: str, value: ours.Top | LayerSpec) -> None:
        self.tops[name] = value

    def __delitem__(self, name: str) -> None:
        del self.tops[name]

    __getattr__, __setattr__, __delattr__ = __getitem__, __setitem__, __delitem__

    def __iter__(self) -> Iterator[str]:
        return iter(self.tops)

    def keys(self) -> list[str]:
        return list(self.tops)

    def vals(self) -> list[ours.Top | LayerSpec]:
        return list(self.tops.values())

    def update(self, name: str, params: Mapping[str, Any]) -> None:
        """Replaces some settings of the layer that has this name, as in the SSD fork."""
        named: Any = self[name]
        getattr(named, "fn", named).params.update(params)

    def to_proto(self) -> NetParameter:
        """Returns the net as a `NetParameter`. Raises `NotATop` if a name was given to anything but a layer or top."""
        for name, top in self.tops.items():
            if not isinstance(top, ours.Top | LayerSpec):
                raise NotATop(f'"{name}" must name the result of an L.Type(...), not a {type(top).__name__}.')
        return _net(tuple(self.tops.values()), {top: name for name, top in self.tops.items()})


def _net(tops: tuple[ours.Top | LayerSpec, ...], names: dict[ours.Top | LayerSpec, str]) -> NetParameter:
    return NetParameter(
        layer=written((top.layer if isinstance(top, ours.Top) else top for top in tops), names).values()
    )
