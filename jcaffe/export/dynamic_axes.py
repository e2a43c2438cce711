"""Chooses the dynamic axes of an exported model: those whose sizes are left free."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from jcaffe.compiler import BlobSpec, Plan, make_plan
from jcaffe.errors import DefinitionError, quoted
from jcaffe.graph import Edge, Graph, Node, Shape
from jcaffe.kernels.target import Target
from jcaffe.layers.call import Sizes
from jcaffe.layers.recurrent import Recurrent

CHOICES = ("all", "batch", "none")


@dataclass(frozen=True)
class DynamicAxes:
    """A name for each dynamic axis of the inputs."""

    axes: Mapping[Edge, Mapping[int, str]]

    def shapes(self, batch: int = 0, steps: int = 0, zoom: int = 1, margin: int = 0) -> dict[Edge, Shape]:
        """Returns the inputs' shapes, with the dynamic axes enlarged.

        `batch` and `steps` are added to those axes. A height or a width becomes `size * zoom + margin`.
        """

        def grown(size: int, name: str | None) -> int:
            return {None: size, "batch": size + batch, "steps": size + steps}.get(name, size * zoom + margin)

        return {
            edge: tuple(grown(size, names.get(axis)) for axis, size in enumerate(edge.shape))
            for edge, names in self.axes.items()
        }

    def dimensions(self, edge: Edge) -> list[int | str]:
        """Returns one input's shape, with a name for each dynamic axis.

        Each input has names of its own, because a runtime assumes that axes of one name have one size.
        """
        prefix = "" if edge == next(iter(self.axes)) else f"{edge.name}_"
        names = self.axes[edge]
        return [prefix + names[axis] if axis in names else size for axis, size in enumerate(edge.shape)]


def candidates(inputs: Sequence[Edge], nodes: Sequence[Node], free: str) -> Iterator[DynamicAxes]:
    """Yields the choices of dynamic axes to try, from the most that `free` allows down to none."""
    if free not in CHOICES:
        raise DefinitionError(f"free must be one of {quoted(CHOICES)}, not {free!r}.")
    levels: list[dict[int, str]] = [{0: "batch"}]
    if any(isinstance(node.layer, Recurrent) for node in nodes):
        levels = [{0: "steps", 1: "batch"}, {1: "batch"}, {0: "steps"}]
    elif free == "all":
        levels.insert(0, {0: "batch", 2: "height", 3: "width"})
    for names in [*levels, {}] if free != "none" else [{}]:
        yield DynamicAxes({edge: _present(names, len(edge.shape)) for edge in inputs})


def _present(names: Mapping[int, str], rank: int) -> dict[int, str]:
    """Returns the names that apply at this rank. Only a blob with four axes has a height and a width."""
    return {axis: name for axis, name in names.items() if axis < rank and (axis < 2 or rank == 4)}


def plan_for(graph: Graph, shapes: Mapping[Edge, Shape], outputs: Sequence[Edge]) -> Plan:
    """Plans the net for these input shapes. Raises `DataError` if the net cannot take them."""
    return make_plan(
        graph, {edge: BlobSpec(shape) for edge, shape in shapes.items()}, outputs, Target(plain=True), Sizes()
    )
