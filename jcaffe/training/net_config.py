"""Defines `NetConfig`, which describes a solver's training or test net before its shapes are known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from google.protobuf.message import Message

from jcaffe.formats import schema
from jcaffe.formats.definition import Definition, LayerDefinition
from jcaffe.graph import selection
from jcaffe.layers import registry
from jcaffe.layers.sources import Source
from jcaffe.runtime import Net, compile

Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class NetConfig:
    """A net's definition, and the phase, level and stages in which to build it."""

    definition: Definition
    state: schema.NetState

    @cached_property
    def layers(self) -> list[LayerDefinition]:
        """Gives the layers that the include and exclude rules keep in this state."""
        return selection.in_state(self.definition.layers, self.state)

    def build(self, **options: Any) -> Net:
        """Builds the net. `options` are those of `compile`, and override the phase, level and stages."""
        state = {"phase": schema.Phase.Name(self.state.phase), "level": self.state.level, "stages": self.state.stage}
        chosen: dict[str, Any] = state | options
        return compile(self.definition, **chosen)

    @cached_property
    def inputs(self) -> list[str]:
        """Gives the names of the net's inputs and data-layer tops, in file order."""
        return [top for layer in self._sources() for top in _input_names(layer)]

    def fitting(self, shapes: Shapes) -> Shapes:
        """Returns the entries of `shapes` that name an input of this net, in file order."""
        return {name: shapes[name] for name in self.inputs if name in shapes}

    def batching(self, top: str) -> tuple[int | None, bool]:
        """Returns the batch size that the definition gives this input, if any, and whether to shuffle arrays for it."""
        for spec in (layer.spec for layer in self._sources() if top in _input_names(layer)):
            for _, block in spec.ListFields():
                if isinstance(block, Message) and (size := getattr(block, "batch_size", 0)):
                    return size, getattr(block, "shuffle", False)
            if shapes := spec.input_param.shape or spec.dummy_data_param.shape:
                return next(iter(shapes[min(list(spec.top).index(top), len(shapes) - 1)].dim), None), True
        return None, True

    def in_phase(self, phase: schema.Phase) -> Self:
        """Returns the same net in another phase. A data layer that only this phase has stays, to take the inputs."""
        state = schema.NetState(phase=phase, level=self.state.level, stage=self.state.stage)
        tops = {top for layer in replace(self, state=state)._sources() for top in layer.spec.top}
        kept = [layer for layer in self._sources() if tops.isdisjoint(layer.spec.top)]
        net = self.definition.net
        for spec, layer in zip(net.layer, self.definition.layers, strict=True):
            if layer in kept:
                del spec.include[:], spec.exclude[:]
        definition = replace(self.definition, serialized=net.SerializeToString(deterministic=True))
        return replace(self, definition=definition, state=state)

    def _sources(self) -> list[LayerDefinition]:
        return [layer for layer in self.layers if not layer.spec.bottom]


def _input_names(layer: LayerDefinition) -> list[str]:
    cls = registry.available().get(layer.spec.type)
    return [*layer.spec.top, *(cls.implicit_tops if cls and issubclass(cls, Source) else ())]
