"""Puts new layers into a net, between its layers or in the place of one, and rewires the layers around them."""

import copy
from collections.abc import Iterable, Sequence

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jcaffe.compiler import listed
from jcaffe.errors import DefinitionError, WeightsError
from jcaffe.formats.schema import LayerParameter
from jcaffe.layers import Layer, registry
from jcaffe.netspec.layers import LayerSpec, Top, with_ancestors, written
from jcaffe.netspec.standalone import Entry, phases_of
from jcaffe.runtime import Model
from jcaffe.surgery.draft import POINTWISE_TYPES, Draft, has_rules, introduces, substitute

NewLayer = Top | LayerSpec | tuple[Top, ...]
"""What `L.Type(...)` returns."""


def insert(
    model: Model,
    name: str,
    layer: NewLayer,
    *,
    after: str | None = None,
    before: str | None = None,
    key: Array | None = None,
    weights: Sequence[ArrayLike] | None = None,
    fresh: Iterable[str] = (),
) -> Model:
    """Returns the model with a new layer, given as `L.Type(...)`. The layer and its top are called `name`.

    With neither `after` nor `before`, the layer must name its bottoms. It goes at the end, and nothing is rewired.

    Args:
        after: a layer whose first top the new one reads. All that read that blob then read the new top.
        before: a layer whose first bottom the new one reads. That layer alone then reads the new top.
            With either, the new layer may name another top or bottom of that layer to read instead.
        key: a JAX random key, which is needed if a layer starts from a random filler.
        weights: the new layer's arrays in Caffe's order, in place of its fillers.
        fresh: other layers that start again from their fillers, as they must if the edit changes their shapes.

    Raises:
        DefinitionError: a name is unknown or taken, or the result is no valid net.
        WeightsError: a layer's weights do not fit it, or it needs a key.
    """
    draft = Draft(model)
    if after is not None and before is not None:
        raise DefinitionError("insert takes after= or before=, not both.")
    if not isinstance(name, str) or not name or draft.unused(name) != name:
        raise DefinitionError(f"The new layer needs a name that no layer or blob has, not {name!r}.")
    if (own_name := _layer_of(layer).settings.name) not in ("", name):
        raise DefinitionError(f'The new layer is called both "{name}" and "{own_name}". Leave out name= in L.')
    if after is not None:
        _insert_after(draft, name, layer, after)
    elif before is not None:
        anchors = draft.named(before)
        if not anchors[0].spec.bottom:
            raise DefinitionError(f'Layer "{before}" has no bottom, so nothing can go before it. Use after=.')
        insert_before(draft, name, layer, anchors, anchors[0].spec.bottom)
    else:
        specs = _new_layers(draft, layer, name, [])
        draft.entries += _entries(draft, specs, None)
        if draft.options["outputs"]:
            draft.options["outputs"] = [*draft.options["outputs"], *specs[-1].top]
    return _finish(draft, name, key, weights, fresh)


def replace(
    model: Model,
    name: str,
    layer: NewLayer,
    *,
    key: Array | None = None,
    weights: Sequence[ArrayLike] | None = None,
    fresh: Iterable[str] = (),
) -> Model:
    """Returns the model with another layer, given as `L.Type(...)`, in the place of the layer `name`, in every phase.

    The new layer takes the old one's tops and, unless it gives its own, its name, bottoms and phase rules. It does not
    take its weights. `key`, `weights` and `fresh` are those of `insert`, and so are the errors.
    """
    draft = Draft(model)
    olds, new_name = draft.named(name), _layer_of(layer).settings.name or name
    if new_name != name and draft.has_layer(new_name):
        raise DefinitionError(f'The net has a layer "{new_name}" already. Choose another name.')
    versions = [_new_layers(draft, layer, new_name, old.spec.bottom) for old in olds]
    spare_top = draft.unused(f"{new_name}_top") if any(new_name in e.spec.top for e in draft.entries) else new_name
    renamed: dict[str, str] = {}
    places = _places(draft, versions[0][-1], olds)
    draft.delete([old for old in olds if old not in places])
    for old, specs in ((old, specs) for old, specs in zip(olds, versions, strict=True) if old in places):
        renamed |= _inherit_tops(specs[-1], old.spec, spare_top)
        entries, position = _entries(draft, specs, old.spec), draft.entries.index(old)
        draft.entries[position : position + 1] = entries
    for top, new_top in renamed.items():
        draft.rename_blob(top, new_top, draft.after(entries[-1]))
    draft.weights.pop(name, None)
    if entries[-1].spec.input_param.shape:  # a new Input's own shapes count
        draft.options["shapes"] = {n: s for n, s in draft.options["shapes"].items() if n not in olds[0].spec.top}
    return _finish(draft, new_name, key, weights, fresh)


def insert_before(draft: Draft, name: str, layer: NewLayer, anchors: Sequence[Entry], blobs: Sequence[str]) -> None:
    """Puts a new layer before `anchors`, which are a layer and its twins, on the first of `blobs` that it reads."""
    specs = _new_layers(draft, layer, name, blobs[:1])
    if (blob := _first_read(specs, blobs)) is None:
        raise DefinitionError(
            f'The new layer reads no bottom of "{anchors[0].spec.name}". Name no bottom, or leave out before=.'
        )
    top = _top_in_place_of(specs[-1], blob)
    if top == blob and any(edge.name == blob and len(edge.consumers) > 1 for edge in draft.graph.edges):
        raise DefinitionError(f'Other layers read "{blob}" too, so "{name}" cannot work on it in place. Use after=.')
    if top != blob and blob in anchors[0].spec.top:
        draft.rename_blob(blob, top, [anchors[0], *draft.after(anchors[0])])
    for anchor in anchors:
        substitute(anchor.spec.bottom, blob, top)
    for anchor in _places(draft, specs[-1], anchors):
        position = draft.entries.index(anchor)
        draft.entries[position:position] = _entries(draft, specs, anchor.spec)


def _insert_after(draft: Draft, name: str, layer: NewLayer, after: str) -> None:
    anchors = draft.named(after)
    if not anchors[0].spec.top:
        raise DefinitionError(f'Layer "{after}" has no top, so nothing can go after it.')
    specs = _new_layers(draft, layer, name, anchors[0].spec.top[:1])
    if (blob := _first_read(specs, anchors[0].spec.top)) is None:
        raise DefinitionError(f'The new layer reads no top of "{after}". Name no bottom, or leave out after=.')
    top = _top_in_place_of(specs[-1], blob)
    producers = [entry for entry in draft.entries if introduces(entry.spec, blob)]
    if anchors[0] in producers:  # each phase may have its own producer
        places = {producer: producer.spec for producer in _places(draft, specs[-1], producers)}
    else:  # the anchor works in place, and may be missing from a phase that needs the new top
        last = _places(draft, specs[-1], anchors)[-1]
        places = {last: producers[0].spec if len(producers) == 1 else LayerParameter()}
        if not has_rules(specs[-1]):
            _check_no_earlier_reader(draft, last, blob)
    draft.rename_blob(blob, top, [entry for entry in draft.after(next(iter(places))) if entry not in places])
    for anchor, rules in places.items():
        position = draft.entries.index(anchor) + 1
        draft.entries[position:position] = _entries(draft, specs, rules)


def _check_no_earlier_reader(draft: Draft, anchor: Entry, blob: str) -> None:
    """Raises `DefinitionError` if a layer of another phase reads `blob` before `anchor`, and would miss a new layer."""
    phases = set(phases_of(anchor.spec, draft.model.net))
    for spec in (entry.spec for entry in draft.entries[: draft.entries.index(anchor)]):
        if blob in spec.bottom and blob not in spec.top and set(phases_of(spec, draft.model.net)) - phases:
            raise DefinitionError(
                f'In another phase, layer "{spec.name}" reads "{blob}" before layer "{anchor.spec.name}", so it would '
                "miss the new layer. Use before=."
            )


def _places(draft: Draft, new: LayerParameter, twins: Sequence[Entry]) -> Sequence[Entry]:
    """Returns those of the twins that get a copy of a new layer: all, or just one if the layer has its own rules."""
    if not has_rules(new):
        return twins
    phases = set(phases_of(new, draft.model.net))
    return [next((each for each in twins if phases.intersection(phases_of(each.spec, draft.model.net))), twins[0])]


def _first_read(specs: Sequence[LayerParameter], blobs: Sequence[str]) -> str | None:
    """Returns the first of `blobs` that any of these layers reads."""
    return next((blob for blob in blobs if any(blob in spec.bottom for spec in specs)), None)


def _inherit_tops(new: LayerParameter, old: LayerParameter, spare_top: str) -> dict[str, str]:
    """Gives a layer the tops of the one that it replaces. Returns the new names of the tops that it cannot take.

    It cannot take a top that the old layer wrote in place, unless it can work in place too. It writes `spare_top`.
    """
    renamed = {}
    for position, top in enumerate(old.top[: len(new.top)]):
        if introduces(old, top) or (new.bottom[position : position + 1] == [top] and _runs_in_place(new)):
            new.top[position] = top
        else:
            if position == 0 and new.top[0] not in new.bottom:
                new.top[0] = spare_top
            renamed[top] = new.top[position]
    return renamed


def _top_in_place_of(spec: LayerParameter, blob: str) -> str:
    """Returns the top that is read instead of `blob`. A layer of one phase works in place, so the other can skip it."""
    if not spec.top:
        return blob
    if has_rules(spec) and _runs_in_place(spec) and spec.bottom[0] == blob:
        spec.top[0] = blob
    return spec.top[0]


def _runs_in_place(spec: LayerParameter) -> bool:
    return spec.type in POINTWISE_TYPES


def _layer_of(layer: NewLayer) -> LayerSpec:
    first = layer[0] if isinstance(layer, tuple) and layer else layer
    if not isinstance(first, Top | LayerSpec):
        hint = " Call it, as in L.ReLU()." if callable(layer) else ""
        raise DefinitionError(f"A new layer is the result of L.Type(...), not a {type(layer).__name__}.{hint}")
    return first.layer if isinstance(first, Top) else first


def _new_layers(draft: Draft, layer: NewLayer, name: str, bottoms: Sequence[str]) -> list[LayerParameter]:
    """Returns the messages of a new layer and of those nested in it, innermost first.

    A layer that names no bottom gets `bottoms`. A nested one without a name is called after the outermost.
    """
    parts, classes = with_ancestors([_layer_of(layer)]), registry.available(draft.options["layers"])
    names: dict[Top | LayerSpec, str] = {}
    for number, part in enumerate(parts, start=1):
        own = name if part is parts[-1] else part.settings.name or draft.unused(f"{name}_{number}")
        if part is not parts[-1] and draft.unused(own) != own:
            raise DefinitionError(f'The net has a layer or blob "{own}" already. Choose another name.')
        names |= {part: own} | {
            top: draft.unused(f"{own}_{top.position}") if top.position else own for top in part.tops
        }
    messages = written(parts, names)
    for part, spec in messages.items():
        spec.name = names[part]
        needs = classes.get(registry.type_name(spec), Layer).bottom_count
        if not spec.bottom and needs != 0:
            if not bottoms:
                raise DefinitionError(
                    f'The new layer "{spec.name}" needs bottoms. Name them, or give after= or before=.'
                )
            spec.bottom.extend(bottoms)
        if part.in_place and not _runs_in_place(spec):
            raise DefinitionError(f"Caffe cannot be trusted to run a {spec.type} layer in place. Leave out in_place.")
    return list(messages.values())


def _entries(draft: Draft, specs: Sequence[LayerParameter], like: LayerParameter | None) -> list[Entry]:
    """Returns copies of new layers, with the rules of the outermost, or else of the layer `like`."""
    rules = specs[-1] if has_rules(specs[-1]) or like is None else like
    entries = []
    for spec in map(copy.deepcopy, specs):
        if not has_rules(spec):
            spec.MergeFrom(LayerParameter(include=rules.include, exclude=rules.exclude))
        entries.append(Entry(spec, draft.model.net.options.caffe_phase in phases_of(spec, draft.model.net)))
    return entries


def _finish(
    draft: Draft, name: str, key: Array | None, weights: Sequence[ArrayLike] | None, fresh: Iterable[str]
) -> Model:
    """Finishes a draft whose new layer `name` takes the given `weights`, if there are any."""
    if weights is None:
        return draft.finish(key, listed(fresh))
    if not isinstance(weights, list | tuple):
        raise WeightsError(f"weights must be a list of arrays, such as [weight, bias], not a {type(weights).__name__}.")
    dtype = draft.model.net.options.dtype
    draft.weights[name] = {str(index): np.asarray(array, dtype) for index, array in enumerate(weights)}
    model = draft.finish(key, listed(fresh))
    if name not in model.net.graph or not model.net.graph[name].stored:
        raise WeightsError(f'weights were given, but layer "{name}" holds none in the phase of this model.')
    return model
