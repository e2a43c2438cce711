"""Refuses an edit after which Caffe would mishandle a layer that works in place.

jcaffe gives such a layer's result as if it had a top of its own, but Caffe really overwrites the bottom's memory.
"""

from collections.abc import Iterable, Iterator

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.interop.memory import shares_memory


def check_in_place(old: Iterable[LayerParameter], new: Iterable[LayerParameter]) -> None:
    """Raises `DefinitionError` if an edit of one phase's layers makes Caffe abort, or overwrite a needed value."""
    before, after = list(_faults(old)), list(_faults(new))
    if len(after) > len(before):
        raise DefinitionError("After this edit, " + next((each for each in after if each not in before), after[0]))


def _faults(layers: Iterable[LayerParameter]) -> Iterator[str]:
    """Describes each case of a layer that overwrites a value which another layer reads."""
    memory: dict[str, set[str]] = {}  # for each blob, all that Caffe keeps in the same memory
    readers: dict[str, str] = {}  # for each blob, a layer that has read its present value
    overwriters: dict[str, LayerParameter] = {}  # for each blob, a layer that has changed it under another name
    for spec in layers:
        for blob in (blob for blob in spec.bottom if blob in overwriters):
            writer = overwriters[blob]
            yield (
                f'Caffe would give layer "{spec.name}" other values than jcaffe does. Layer "{writer.name}" works in '
                f'place on "{writer.top[0]}", which in Caffe shares its memory with "{blob}". First insert a copy, '
                f'with insert(model, "copy", L.Power(), before="{writer.name}").'
            )
        for top in spec.top:
            if top in spec.bottom:
                overwriters |= dict.fromkeys(memory.get(top, set()) - {top}, spec)
                if reader := readers.pop(top, None):
                    yield (
                        f'layer "{spec.name}" would work in place on "{top}" after layer "{reader}" has read it, and '
                        "Caffe cannot load such a net. Give it a top of its own, or put it before that layer."
                    )
            elif shares_memory(spec):
                memory[top] = memory.setdefault(spec.bottom[0], {spec.bottom[0]})
                memory[top].add(top)
        readers |= dict.fromkeys(set(spec.bottom) - set(spec.top), spec.name)
