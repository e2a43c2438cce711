"""Refuses an edit after which Caffe would mishandle a layer that works in place.

jcaffe gives such a layer's result as if it had a top of its own, but Caffe really overwrites the bottom's memory.
"""

from collections.abc import Iterator

from jcaffe.errors import DefinitionError
from jcaffe.graph import Edge, Graph, Node


def check_in_place(old: Graph, new: Graph) -> None:
    """Raises `DefinitionError` if an edit has added a layer in place that Caffe aborts at, or runs wrongly."""
    before, after = list(_faults(old)), list(_faults(new))
    if len(after) > len(before):
        raise DefinitionError("After this edit, " + next((each for each in after if each not in before), after[0]))


def _faults(graph: Graph) -> Iterator[str]:
    """Describes each layer that overwrites a value which another layer reads."""
    memory: dict[Edge, list[Edge]] = {}  # for each value, all that Caffe keeps in the same memory
    overwriters: dict[Edge, Node] = {}
    for node in graph:
        for edge in (edge for edge in node.bottoms if edge in overwriters):
            writer = overwriters[edge]
            yield (
                f'Caffe would give layer "{node.name}" other values than jcaffe does. Layer "{writer.name}" works in '
                f'place on "{writer.bottoms[0].name}", which in Caffe shares its memory with "{edge.name}". First '
                f'insert a copy, with insert(model, "copy", L.Power(), before="{writer.name}").'
            )
        for position, top in enumerate(node.tops):
            is_in_place = position < len(node.bottoms) and node.bottoms[position].name == top.name
            if is_in_place or _shares_memory(node):
                bottom = node.bottoms[position if is_in_place else 0]
                memory[top] = memory.setdefault(bottom, [bottom])
                if is_in_place:
                    overwriters |= dict.fromkeys(memory[top], node)
                    if len(bottom.consumers) > 1:
                        yield (
                            f'layer "{node.name}" would work in place on "{top.name}" after layer '
                            f'"{bottom.consumers[0].node.name}" has read it, and Caffe cannot load such a net. Give '
                            "it a top of its own, or put it before the readers with after=."
                        )
                memory[top].append(top)


def _shares_memory(node: Node) -> bool:
    """Tells whether Caffe gives a layer's tops the memory of its bottom."""
    is_one_to_one = len(node.bottoms) == len(node.tops) == 1
    return node.type in ("Flatten", "Reshape", "Split") or (node.type in ("Concat", "Slice") and is_one_to_one)
