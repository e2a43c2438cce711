"""Removes layers, and rewires the layers that read their tops."""

from collections.abc import Iterable, Sequence

from jax import Array

from jcaffe.compiler import listed
from jcaffe.errors import DefinitionError, located, quoted
from jcaffe.formats.schema import LayerParameter
from jcaffe.netspec.standalone import Entry
from jcaffe.runtime import Model
from jcaffe.surgery.draft import Draft, has_rules, introduces, substitute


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


def bypass(draft: Draft, gone: set[Entry], bottom: str | None = None) -> None:
    """Deletes layers, and makes the readers of their tops read their bottoms."""
    for entry in [entry for entry in draft.entries if entry in gone][::-1]:
        spec, later = entry.spec, draft.after(entry)
        draft.delete([entry])
        with located(f'Layer "{spec.name}" ({spec.type}) cannot be removed'):
            if bottom in spec.bottom and bottom not in spec.top and not set(spec.top).isdisjoint(spec.bottom):
                raise DefinitionError(f'it works in place, so "{bottom}" cannot take the place of its top.')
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
