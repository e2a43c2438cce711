"""Defines `L`, whose calls create layers and return their tops, to be the bottoms of further calls."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from jcaffe.errors import DefinitionError, located
from jcaffe.formats.schema import LayerParameter, NetParameter
from jcaffe.netspec.settings import UnknownName, configure, default_to_xavier


@dataclass(eq=False)
class LayerSpec:
    """A layer of a `NetSpec`, not yet named. One that was read from a file has its names already, in `settings`."""

    settings: LayerParameter
    bottoms: tuple[Top | str, ...] = ()
    top_count: int = 0
    in_place: bool = False

    @property
    def tops(self) -> tuple[Top, ...]:
        return tuple(Top(self, position) for position in range(self.top_count))

    @property
    def previous(self) -> list[LayerSpec]:
        return [bottom.layer for bottom in self.bottoms if isinstance(bottom, Top)]

    def __repr__(self) -> str:
        return f"L.{self.settings.type}(...)"


@dataclass(frozen=True)
class Top:
    """One output of a layer, by its position."""

    layer: LayerSpec
    position: int

    def to_proto(self) -> NetParameter:
        """Returns the net of the layers that this top depends on, with names made from their types."""
        return NetParameter(layer=written([self.layer], {}).values())


@dataclass(frozen=True)
class Layers:
    """The type of `L`, a factory of layers.

    `L.Type(*bottoms, ntop=1, in_place=False, **settings)` returns a top, a tuple of `ntop` tops, or with `ntop=0` the
    layer itself. It raises `DefinitionError` for a setting that the type lacks, or a value of the wrong kind.
    """

    _add_defaults: Callable[[LayerParameter], None]

    def __getattr__(self, type_name: str) -> Callable[..., Any]:
        if type_name.startswith("_"):
            raise UnknownName(f'There is no layer type "{type_name}".')
        return functools.partial(self._call, type_name)

    def _call(self, type_name: str, /, *bottoms: Any, ntop: int = 1, in_place: bool = False, **settings: Any) -> Any:
        layer = LayerSpec(LayerParameter(type=type_name), bottoms, ntop, in_place)
        with located(f"L.{type_name}"):
            for position, bottom in enumerate(bottoms):
                if not isinstance(bottom, Top | str):
                    hint = " Unpack several with *." if isinstance(bottom, list | tuple) else ""
                    raise DefinitionError(f"bottom {position} is a {type(bottom).__name__}, not a layer's top.{hint}")
            if not isinstance(ntop, int) or ntop < 0:
                raise DefinitionError(f"ntop must be the number of its tops, not {ntop!r}.")
            if in_place and ntop > len(bottoms):
                raise DefinitionError(f"in_place needs a bottom for each top, but it has {len(bottoms)} for {ntop}.")
            configure(layer.settings, settings)
        self._add_defaults(layer.settings)
        return layer if ntop == 0 else layer.tops[0] if ntop == 1 else layer.tops


L = Layers(default_to_xavier)


def with_ancestors(layers: Iterable[LayerSpec]) -> list[LayerSpec]:
    """Returns these layers and their ancestors in topological order. It does not recurse, so any depth works."""
    ordered: dict[LayerSpec, None] = {}
    pending = list(layers)[::-1]
    while pending:
        if missing := [layer for layer in pending[-1].previous if layer not in ordered]:
            pending.append(missing[0])
        else:
            ordered[pending.pop()] = None
    return list(ordered)


def written(layers: Iterable[LayerSpec], names: Mapping[Top | LayerSpec, str]) -> dict[LayerSpec, LayerParameter]:
    """Returns a `LayerParameter` for each of `layers` and their ancestors, in topological order.

    Tops and layers that `names` lacks are called Convolution1, Convolution2 and so on.
    """
    ordered = with_ancestors(layers)
    taken = {*names.values(), *(name for layer in ordered for name in (layer.settings.name, *layer.settings.top))}
    counters: dict[str, Iterable[int]] = defaultdict(lambda: itertools.count(1))

    def name_of(thing: Top | LayerSpec, type_name: str) -> str:
        made_up = (f"{type_name}{number}" for number in counters[type_name])
        return names.get(thing) or next(name for name in made_up if name not in taken)

    messages: dict[LayerSpec, LayerParameter] = {}
    for layer in ordered:
        type_name = layer.settings.type
        bottoms = [b if isinstance(b, str) else messages[b.layer].top[b.position] for b in layer.bottoms]
        own = [name_of(top, type_name) for top in layer.tops]
        messages[layer] = message = LayerParameter(bottom=bottoms, top=bottoms[: len(own)] if layer.in_place else own)
        if not layer.settings.name:
            message.name = own[0] if own and layer not in names else name_of(layer, type_name)
        message.MergeFrom(layer.settings)
    return messages
