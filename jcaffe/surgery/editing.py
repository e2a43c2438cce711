"""Inserts, replaces, removes, freezes and renames layers, and rewires the layers around them."""

import copy
from collections.abc import Iterable, Sequence

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jcaffe.compiler import listed
from jcaffe.errors import DefinitionError, WeightsError, located, quoted
from jcaffe.formats.schema import LayerParameter
from jcaffe.layers import Layer, registry
from jcaffe.netspec import freezing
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
    if after is not None:
        _insert_after(draft, name, layer, after)
    elif before is not None:
        anchors = draft.named(before)
        if not anchors[0].spec.bottom:
            raise DefinitionError(f'Layer "{before}" has no bottom, so nothing can go before it. Use after=.')
        insert_before(draft, name, layer, anchors, anchors[0].spec.bottom[0])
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
    if new_name != name and _has_layer(draft, new_name):
        raise DefinitionError(f'The net has a layer "{new_name}" already. Choose another name.')
    versions = [_new_layers(draft, layer, new_name, old.spec.bottom) for old in olds]
    spare_top = draft.unused(f"{new_name}_top") if any(new_name in e.spec.top for e in draft.entries) else new_name
    renamed: dict[str, str] = {}
    for old, specs in zip(olds, versions, strict=True):
        renamed |= _inherit_tops(specs[-1], old.spec, spare_top)
        entries, position = _entries(draft, specs, old.spec), draft.entries.index(old)
        draft.entries[position : position + 1] = entries
    for top, new_top in renamed.items():
        draft.rename_blob(top, new_top, draft.after(entries[-1]))
    draft.weights.pop(name, None)
    if entries[-1].spec.input_param.shape:  # a new Input's own shapes count
        draft.options["shapes"] = {n: s for n, s in draft.options["shapes"].items() if n not in olds[0].spec.top}
    return _finish(draft, new_name, key, weights, fresh)


def remove(
    model: Model, *names: str, bottom: str | None = None, key: Array | None = None, fresh: Iterable[str] = ()
) -> Model:
    """Returns the model without these layers, in any phase. Whatever read a layer's top reads its bottom instead.

    Args:
        bottom: the blob that takes the top's place, for a layer that has several bottoms.
        key: as for `insert`.
        fresh: as for `insert`.

    Raises:
        DefinitionError: a name is unknown, or a layer's readers cannot do without it.
        WeightsError: the weights of a later layer no longer fit it.
    """
    draft = Draft(model)
    if not names:
        raise DefinitionError("remove needs the name of at least one layer.")
    gone = {entry for name in names for entry in draft.named(name)}
    if bottom is not None and not any(bottom in entry.spec.bottom for entry in gone):
        raise DefinitionError(f'bottom="{bottom}" is not a bottom of {quoted(names)}.')
    bypass(draft, gone, bottom)
    return draft.finish(key, listed(fresh))


def freeze(model: Model, *names: str) -> Model:
    """Returns the model with these layers frozen, or all if none is named, so that training leaves them as they are.

    It sets each of their `lr_mult` to 0, and makes a BatchNorm among them use its stored statistics in both phases.

    Raises:
        DefinitionError: a name is unknown, or a layer shares its weights with one that is not frozen.
    """
    draft = Draft(model)
    for spec in (entry.spec for entry in [each for name in names for each in draft.named(name)] or draft.entries):
        with located(f'layer "{spec.name}"'):
            freezing.freeze(spec, len(spec.bottom))
    return draft.finish()


def rename(model: Model, name: str, new_name: str, *, top: str | None = None) -> Model:
    """Returns the model with a layer renamed in every phase. A top that has the layer's name is renamed with it.

    `top` gives the layer's first top a name of your choice instead, which may be the one that it has.

    Raises:
        DefinitionError: `name` is unknown, or a new name is taken.
    """
    draft = Draft(model)
    entries = draft.named(name)
    if not isinstance(new_name, str) or not new_name or (new_name != name and _has_layer(draft, new_name)):
        raise DefinitionError(f'Layer "{name}" needs a name that no other layer has, not {new_name!r}.')
    spec = entries[0].spec
    if top is not None and not spec.top:
        raise DefinitionError(f'Layer "{name}" has no top to rename.')
    old_top, new_top = (name, new_name) if top is None else (spec.top[0], top)
    names_a_dataset = any(e.spec.type == "HDF5Data" and old_top in e.spec.top for e in draft.entries)
    if old_top != new_top and (top is not None or (introduces(spec, name) and not names_a_dataset)):
        if names_a_dataset:
            raise DefinitionError(
                f'The blob "{old_top}" names a dataset of an HDF5Data layer, so it must keep its name.'
            )
        if any(new_top in entry.spec.top for entry in draft.entries):
            raise DefinitionError(f'The net has a blob "{new_top}" already. Name the top with top=.')
        draft.rename_blob(old_top, new_top, draft.entries)
        draft.options["shapes"] = {new_top if n == old_top else n: s for n, s in draft.options["shapes"].items()}
    for entry in entries:
        entry.spec.name = new_name
    if name in draft.weights:
        draft.weights[new_name] = draft.weights.pop(name)
    return draft.finish()


def insert_before(draft: Draft, name: str, layer: NewLayer, anchors: Sequence[Entry], blob: str) -> None:
    """Puts a new layer between a blob and `anchors`, which are one of its readers and that layer's twins."""
    specs = _new_layers(draft, layer, name, [blob])
    top = _top_in_place_of(specs[-1], blob)
    if top == blob and any(edge.name == blob and len(edge.consumers) > 1 for edge in draft.graph.edges):
        raise DefinitionError(f'Other layers read "{blob}" too, so "{name}" cannot work on it in place. Use after=.')
    if top != blob and blob in anchors[0].spec.top:
        draft.rename_blob(blob, top, [anchors[0], *draft.after(anchors[0])])
    for anchor in anchors:
        substitute(anchor.spec.bottom, blob, top)
        position = draft.entries.index(anchor)
        draft.entries[position:position] = _entries(draft, specs, anchor.spec)


def bypass(draft: Draft, gone: set[Entry], bottom: str | None = None) -> None:
    """Deletes layers, and makes the readers of their tops read their bottoms."""
    for entry in [entry for entry in draft.entries if entry in gone][::-1]:
        spec, later = entry.spec, draft.after(entry)
        draft.delete([entry])
        with located(f'Layer "{spec.name}" ({spec.type}) cannot be removed'):
            for top in (top for top in spec.top if introduces(spec, top)):
                twins = [other for other in draft.entries if introduces(other.spec, top)]
                readers = [other for other in later if top in other.spec.bottom]
                if not readers and not (top in (draft.options["outputs"] or ()) and len(spec.bottom) == 1):
                    continue
                source = _passed_on(spec, top, bottom, readers)
                if staying := [e.spec.name for e in twins if e not in gone or source not in e.spec.bottom]:
                    raise DefinitionError(
                        f'in another phase "{top}" comes from {quoted(staying)}, and its readers cannot be rewired '
                        "for one phase alone. Remove both in one call, or start from deploy(model)."
                    )
                if not twins:  # the first in the file rewires for all
                    _rewire(draft, top, source, later)


def _passed_on(spec: LayerParameter, top: str, chosen: str | None, readers: Sequence[Entry]) -> str:
    """Returns the bottom that takes the place of a top."""
    names = quoted(reader.spec.name for reader in readers)
    if not spec.bottom or (len(spec.top) > 1 and spec.type != "Split"):
        raise DefinitionError(f'no bottom can stand for its top "{top}". Remove {names} too, or use replace.')
    if len(set(spec.bottom)) > 1 and chosen not in spec.bottom:
        raise DefinitionError(f"it has the bottoms {quoted(spec.bottom)}. Say with bottom= which one {names} read.")
    return chosen if chosen is not None and chosen in spec.bottom else spec.bottom[0]


def _rewire(draft: Draft, top: str, source: str, later: Sequence[Entry]) -> None:
    """Makes `later` layers read `source` for `top`, so that none overwrites a value that another layer needs."""
    if overwriter := next((entry.spec.name for entry in later if source in entry.spec.top), None):
        raise DefinitionError(f'layer "{overwriter}" overwrites its bottom "{source}". Give that layer another top.')
    writer = next((entry for entry in later if top in entry.spec.top), None)
    if writer is None:
        draft.rename_blob(top, source, later)
    elif not has_rules(writer.spec):  # it no longer works in place, and so keeps the blob's name alive
        for entry in later[: later.index(writer) + 1]:
            substitute(entry.spec.bottom, top, source)
    elif not any(source in entry.spec.bottom and source not in entry.spec.top for entry in draft.entries):
        draft.rename_blob(top, source, later)
    else:
        raise DefinitionError(
            f'layer "{writer.spec.name}" would then work in place on "{source}", which other layers read. Remove '
            "that layer too."
        )


def _insert_after(draft: Draft, name: str, layer: NewLayer, after: str) -> None:
    anchors = draft.named(after)
    if not anchors[0].spec.top:
        raise DefinitionError(f'Layer "{after}" has no top, so nothing can go after it.')
    specs = _new_layers(draft, layer, name, anchors[0].spec.top[:1])
    read = [blob for blob in anchors[0].spec.top if any(blob in spec.bottom for spec in specs)]
    if not read:
        raise DefinitionError(f'The new layer reads no top of "{after}". Name no bottom, or leave out after=.')
    blob = read[0]
    top = _top_in_place_of(specs[-1], blob)
    producers = [entry for entry in draft.entries if introduces(entry.spec, blob)]
    if anchors[0] in producers and not has_rules(specs[-1]):  # each phase may have its own producer
        places = {producer: producer.spec for producer in producers}
    else:
        last = producers[-1] if anchors[0] in producers else anchors[-1]
        places = {last: producers[0].spec if len(producers) == 1 else LayerParameter()}
    draft.rename_blob(blob, top, [entry for entry in draft.after(next(iter(places))) if entry not in places])
    for anchor, rules in places.items():
        position = draft.entries.index(anchor) + 1
        draft.entries[position:position] = _entries(draft, specs, rules)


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


def _has_layer(draft: Draft, name: str) -> bool:
    return any(entry.spec.name == name for entry in draft.entries)


def _layer_of(layer: NewLayer) -> LayerSpec:
    first = layer[0] if isinstance(layer, tuple) and layer else layer
    if not isinstance(first, Top | LayerSpec):
        raise DefinitionError(f"A new layer is the result of L.Type(...), not a {type(layer).__name__}.")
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
