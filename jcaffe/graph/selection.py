"""Selects the layers of a definition that belong to a net: by phase, level and stage, and by the requested outputs."""

from collections.abc import Iterable, Sequence

from jcaffe.errors import DefinitionError, suggest
from jcaffe.formats.definition import LayerDefinition
from jcaffe.formats.schema import NetState, NetStateRule


def in_state(layers: Iterable[LayerDefinition], state: NetState) -> list[LayerDefinition]:
    """Returns the layers that their `include` and `exclude` rules admit to `state`.

    Raises `DefinitionError` for a layer that has both kinds of rule.
    """
    kept = []
    for layer in layers:
        include, exclude = layer.spec.include, layer.spec.exclude
        if include and exclude:
            raise DefinitionError(f"{layer}: it has both include and exclude rules. Keep one kind.")
        if any(_matches(rule, state) for rule in include or exclude) == bool(include):
            kept.append(layer)
    return kept


def needed_for(layers: Sequence[LayerDefinition], outputs: Iterable[str]) -> list[LayerDefinition]:
    """Returns the layers that the last values of `outputs` depend on, and the owners of the blobs that they share.

    Raises `DefinitionError` if no layer produces one of `outputs`.
    """
    needed, known = set(outputs), {top for layer in layers for top in layer.spec.top}
    if name := min(needed - known, default=None):
        raise DefinitionError(f'The net has no blob "{name}".{suggest(name, known)}')
    owners = {param.name: layer for layer in reversed(layers) for param in layer.spec.param if param.name}
    kept: list[LayerDefinition] = []
    owning: set[int] = set()
    for layer in reversed(layers):
        if id(layer) in owning or not needed.isdisjoint(layer.spec.top):
            owning.update(id(owners[param.name]) for param in layer.spec.param if param.name)
            kept.append(layer)
            needed.update(layer.spec.bottom)
    return kept[::-1]


def _matches(rule: NetStateRule, state: NetState) -> bool:
    return (
        (not rule.HasField("phase") or rule.phase == state.phase)
        and (not rule.HasField("min_level") or state.level >= rule.min_level)
        and (not rule.HasField("max_level") or state.level <= rule.max_level)
        and set(rule.stage) <= set(state.stage)
        and set(rule.not_stage).isdisjoint(state.stage)
    )
