"""pycaffe's `NetSpec`, `layers` and `params`. Unlike jcaffe's own, they leave Caffe's default fillers of zero."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from jcaffe.errors import DefinitionError, suggest
from jcaffe.formats.schema import NetParameter
from jcaffe.netspec import P as params  # noqa: F401
from jcaffe.netspec.layers import Layers, LayerSpec, Top, written
from jcaffe.netspec.settings import UnknownName


class NotATop(DefinitionError, TypeError):
    """pycaffe raises a `TypeError` here."""


class _Layers(Layers):
    def _call(self, type_name: str, /, *bottoms: Any, **settings: Any) -> Any:
        for position, bottom in enumerate(bottoms):
            if not isinstance(bottom, Top | str):
                raise NotATop(f"{type_name} input {position} is not a Top (type is {type(bottom)})")
        return super()._call(type_name, *bottoms, **settings)


layers = _Layers(lambda _: None)


def to_proto(*tops: Top | LayerSpec) -> NetParameter:
    """The net of the layers that these tops need, with names made from their types."""
    return _net(tops, {})


class NetSpec:
    """`n.conv1 = L.Convolution(n.data, ...)` names a layer and its top. `n.tops` holds all the names."""

    tops: OrderedDict[str, Top | LayerSpec]

    def __init__(self) -> None:
        vars(self)["tops"] = OrderedDict()

    def __getitem__(self, name: str) -> Top | LayerSpec:
        tops = vars(self).get("tops", {})
        if name not in tops:
            raise UnknownName(f'The net has no top "{name}".{suggest(str(name), tops)}')
        return tops[name]

    def __setitem__(self, name: str, value: Top | LayerSpec) -> None:
        self.tops[name] = value

    def __delitem__(self, name: str) -> None:
        del self.tops[name]

    __getattr__, __setattr__, __delattr__ = __getitem__, __setitem__, __delitem__

    def __iter__(self) -> Iterator[str]:
        return iter(self.tops)

    def keys(self) -> list[str]:
        return list(self.tops)

    def to_proto(self) -> NetParameter:
        for name, top in self.tops.items():
            if not isinstance(top, Top | LayerSpec):
                raise NotATop(f'"{name}" must name the result of an L.Type(...), not a {type(top).__name__}.')
        return _net(tuple(self.tops.values()), {top: name for name, top in self.tops.items()})


def _net(tops: tuple[Top | LayerSpec, ...], names: dict[Top | LayerSpec, str]) -> NetParameter:
    return NetParameter(layer=written((top.layer if isinstance(top, Top) else top for top in tops), names).values())
