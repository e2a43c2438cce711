"""Defines `NetSpec`, which holds the layers of a net by name."""

from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import Any, Protocol, cast

from jcaffe.errors import DefinitionError, located, suggest
from jcaffe.formats.definition import Source, read_definition
from jcaffe.formats.schema import LayerParameter, NetParameter
from jcaffe.formats.unknown import net_text
from jcaffe.netspec import freezing, settings
from jcaffe.netspec.layers import LayerSpec, Top, with_ancestors, written
from jcaffe.netspec.ordering import before_readers
from jcaffe.netspec.settings import UnknownName
from jcaffe.netspec.standalone import Compiled, standalone


class HasNet(Protocol):
    """A `jcaffe.Model`."""

    @property
    def net(self) -> Compiled: ...


class NetSpec:
    """A net's definition, built in Python or read from `source` and edited. `fields` are net-level, such as `name`.

    `source` is whatever `compile` takes, or a `Net` or a `Model`, which gives the definition that `Model.save` writes.

    `n.conv1 = L.Convolution(n.data, ...)` adds a layer and names it and its top. Assigning to a name from `source`
    replaces that layer, and `del n.fc8` removes a layer with all that depend on it. `n["a/b"]` takes any name.
    """

    _header: NetParameter  # the net without its layers
    _assigned: dict[str, Top | LayerSpec]
    _order: list[LayerSpec | str]  # layers that were read, and names that were assigned
    _inherited: dict[str, str]  # by the name of a replaced layer, that of its top
    _replacing: set[str]  # the names that took the place of a layer that was read

    def __init__(self, source: Source | Compiled | HasNet | None = None, **fields: Any) -> None:
        header, read = NetParameter(), []
        if source is not None:
            net: Any = getattr(source, "net", source) if is_dataclass(source) else None
            definition = read_definition(standalone(net) if hasattr(net, "graph") else cast(Source, source))
            header = definition.net
            header.ClearField("layer")
            read = [LayerSpec(definition.resolve_paths(layer.spec)) for layer in definition.layers]
        for layer in read:
            settings.default_to_xavier(layer.settings)
        with located("NetSpec"):
            settings.assign(header, fields)
        vars(self).update(_header=header, _assigned={}, _order=read, _inherited={}, _replacing=set())

    @property
    def tops(self) -> dict[str, Top | LayerSpec | str]:
        """Returns `n[name]` for every name. A blob of `source` is given as its name, which means its last value."""
        read = [entry.settings for entry in self._order if isinstance(entry, LayerSpec)]
        by_layer: dict[str, Top | LayerSpec | str] = {layer.name: layer.top[0] for layer in read if layer.top}
        return by_layer | {top: top for layer in read for top in layer.top} | self._assigned

    @property
    def layers(self) -> dict[str, LayerParameter]:
        """Returns the settings of each layer by name, in order. Changing them changes the net."""
        return {message.name: layer.settings for layer, message in self._written().items()}

    def update(self, layer_name: str, /, **changes: Any) -> None:
        """Changes settings, given as the keywords of `L`, in every layer of this name. None clears a field.

        Raises `DefinitionError` if there is no such layer, or a setting is invalid.
        """
        for layer in self._named(layer_name):
            changed = LayerParameter()
            changed.CopyFrom(layer.settings)
            with located(f'layer "{layer_name}"'):
                settings.configure(changed, changes)
            layer.settings.CopyFrom(changed)

    def freeze(self, *layer_names: str) -> None:
        """Freezes these layers or, with none named, all that the net has so far, so that training skips them.

        It sets each `lr_mult` to 0 and makes BatchNorm use its stored statistics. Raises `DefinitionError` for an
        unknown name, or a user's type whose number of blobs is not known.
        """
        messages = self._written()
        for layer in [layer for name in layer_names for layer in self._named(name)] or messages:
            with located(f'layer "{messages[layer].name}"'):
                freezing.freeze(layer.settings, len(messages[layer].bottom))

    def to_proto(self) -> NetParameter:
        """Returns the net as a new `NetParameter`."""
        messages = self._written()
        net = NetParameter(layer=messages.values())
        net.MergeFrom(self._header)
        return net

    def __getitem__(self, name: str) -> Any:
        tops = self._assigned if name in self._assigned else self.tops
        if name not in tops:
            raise UnknownName(f'The net has no blob or layer "{name}".{suggest(str(name), tops)}')
        return tops[name]

    def __setitem__(self, name: str, value: Top | LayerSpec) -> None:
        if not isinstance(value, Top | LayerSpec):
            hint = " Give each top a name: n.data, n.label = ..." if isinstance(value, tuple) else ""
            raise DefinitionError(
                f'"{name}" can name the result of an L.Type(...), not a {type(value).__name__}.{hint}'
            )
        replaced = [old for old in self._order if isinstance(old, LayerSpec) and name in _introduced(old.settings)]
        if replaced:
            self._replace(replaced, name, value)
        elif name not in self._assigned:
            self._order.append(name)
        self._assigned[name] = value

    def __delitem__(self, name: str) -> None:
        messages = self._written()
        gone = {layer for layer, message in messages.items() if name in _introduced(message)} or {*self._named(name)}
        lost = {top for layer in gone for top in messages[layer].top if top not in messages[layer].bottom}
        for layer, message in messages.items():
            if not lost.isdisjoint(message.bottom):
                gone.add(layer)
                lost.update(message.top)
        for layer in messages:  # whatever stays can only have read a removed layer that worked in place
            if layer not in gone:
                layer.bottoms = tuple(_bypassing(gone, bottom) for bottom in layer.bottoms)
        self._order[:] = [entry for entry in self._order if self._layer(entry) not in gone]
        for removed in self._assigned.keys() - set(self._order):
            del self._assigned[removed]
            self._inherited.pop(removed, None)
            self._replacing.discard(removed)

    def __getattr__(self, name: str) -> Any:
        if name in NetSpec.__annotations__:  # as while it is being unpickled
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Top | LayerSpec) -> None:
        if hasattr(NetSpec, name):
            raise DefinitionError(f'n.{name} belongs to NetSpec. For a layer of that name, write n["{name}"].')
        self[name] = value

    def __delattr__(self, name: str) -> None:
        del self[name]

    def __contains__(self, name: object) -> bool:
        return name in self.tops

    def __iter__(self) -> Iterator[str]:
        return iter(self.tops)

    def __str__(self) -> str:
        """Returns the net as the text of a prototxt."""
        return net_text(self.to_proto())

    def _replace(self, replaced: list[LayerSpec], name: str, value: Top | LayerSpec) -> None:
        first = replaced[0].settings
        reads = {bottom for layer in with_ancestors([_layer_of(value)]) for bottom in layer.bottoms}
        if not reads.isdisjoint(set(first.top) - set(first.bottom)):
            raise DefinitionError(f'"{name}" would replace layer "{first.name}", which it reads. Choose another name.')
        if first.top and name not in first.top:
            self._inherited[name] = first.top[0]
        self._replacing.add(name)
        self._order[self._order.index(replaced[0])] = name
        self._order[:] = [entry for entry in self._order if entry not in replaced]

    def _named(self, name: str) -> list[LayerSpec]:
        messages = self._written()
        if layers := [layer for layer, message in messages.items() if message.name == name]:
            return layers
        raise DefinitionError(f'The net has no layer "{name}".{suggest(str(name), self.layers)}')

    def _layer(self, entry: LayerSpec | str) -> LayerSpec:
        return _layer_of(self._assigned[entry]) if isinstance(entry, str) else entry

    def _written(self) -> dict[LayerSpec, LayerParameter]:
        names = {value: self._inherited.get(name, name) for name, value in self._assigned.items()}
        names |= {_layer_of(self._assigned[name]): name for name in self._inherited}
        fixed = {self._layer(each) for each in self._order if isinstance(each, LayerSpec) or each in self._replacing}
        return before_readers(written(map(self._layer, self._order), names), fixed)


def _layer_of(value: Top | LayerSpec) -> LayerSpec:
    return value.layer if isinstance(value, Top) else value


def _introduced(layer: LayerParameter) -> set[str]:
    """Returns the layer's name, and the names of the blobs that it is the first to write."""
    return {layer.name} | (set(layer.top) - set(layer.bottom))


def _bypassing(gone: set[LayerSpec], bottom: Top | str) -> Top | str:
    while isinstance(bottom, Top) and bottom.layer in gone:
        bottom = bottom.layer.bottoms[bottom.position]
    return bottom
