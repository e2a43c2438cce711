"""Freezes and renames layers, which leaves the net's structure as it is."""

from jcaffe.errors import DefinitionError, located
from jcaffe.netspec import freezing
from jcaffe.runtime import Model
from jcaffe.surgery.draft import Draft, introduces


def freeze(model: Model, *names: str, up_to: str | None = None) -> Model:
    """Returns the model with these layers frozen, so that training leaves them as they are.

    It sets each of their `lr_mult` to 0, and makes a BatchNorm among them use its stored statistics in both phases.

    Args:
        up_to: a layer to freeze together with all those before it in the definition.

    Raises:
        DefinitionError: no layer is named, a name is unknown, or a layer shares weights with one that is not frozen.
    """
    draft = Draft(model)
    chosen = [entry for name in names for entry in draft.named(name)]
    if up_to is not None:
        chosen += draft.entries[: draft.entries.index(draft.named(up_to)[-1]) + 1]
    if not chosen:
        raise DefinitionError("freeze needs the name of at least one layer. To freeze all, give the last as up_to=.")
    for entry in chosen:
        with located(f'layer "{entry.spec.name}"'):
            freezing.freeze(entry.spec, len(entry.spec.bottom), len(entry.node.stored) if entry.node else None)
    users = {param.name: entry.spec.name for entry in chosen for param in entry.spec.param if param.name}
    for spec in (entry.spec for entry in draft.entries):
        if shared := next((param.name for param in spec.param if param.name in users and param.lr_mult), None):
            raise DefinitionError(
                f'Layer "{users[shared]}" shares the weights "{shared}" with layer "{spec.name}", so it cannot be '
                "frozen alone. Name both layers."
            )
    return draft.finish()


def rename(model: Model, name: str, new_name: str, *, top: str | None = None) -> Model:
    """Returns the model with a layer renamed in every phase. A top that has the layer's name is renamed with it.

    `top` gives the layer's first top a name of your choice instead, which may be the one that it has.

    Raises:
        DefinitionError: `name` is unknown, or a new name is taken.
    """
    draft = Draft(model)
    entries = draft.named(name)
    if not isinstance(new_name, str) or not new_name or (new_name != name and draft.has_layer(new_name)):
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
