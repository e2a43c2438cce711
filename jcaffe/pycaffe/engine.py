"""Runs ranges of a net's layers over its blobs, as Caffe's `ForwardFromTo` and `BackwardFromTo` do.

Layers run together as compiled programs. A Python layer runs between two of them on the net's own blobs, so it may keep
a state, or choose its tops' shapes from the data.
"""

import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from jcaffe.compiler.model import Model
from jcaffe.compiler.plan import trace_back
from jcaffe.data.hdf5_output import HDF5Outputs
from jcaffe.errors import DataError
from jcaffe.graph import Edge, Node
from jcaffe.graph.ir import AUTOMATIC
from jcaffe.interop.weights import HostWeights
from jcaffe.layers.octree_base import OctreeLayer
from jcaffe.layers.sources import Source
from jcaffe.pycaffe import runtime
from jcaffe.pycaffe.blob import Blob, Lazy, constant
from jcaffe.pycaffe.passes import Backward, Forward, Stretch
from jcaffe.pycaffe.python_layer import Hosted
from jcaffe.pycaffe.sources import Sources
from jcaffe.training.step import Place


class Engine:
    """A `span` is a range of places among the graph's nodes."""

    def __init__(self, model: Model) -> None:
        self.net, self.graph, self.weights = model.net, model.net.graph, HostWeights(model)
        self.whole = range(len(self.graph))
        self.blobs = {
            edge.name: Blob(constant(edge.shape), edge.loss_weight * _keeps_its_weight(edge))
            for edge in self.graph.edges
        }
        self.params = {place: Blob(mirror.read()) for place, mirror in self.weights.mirrors.items()}
        self._places = {node: place for place, node in enumerate(self.graph)}
        self._seed, self._passes = runtime.new_seed(), itertools.count()
        self.sources = Sources(self.net, self.blobs, self._seed)
        self._stretches: dict[tuple[Node, ...], Stretch] = {}
        self._spans: dict[range, list[Stretch]] = {}
        self._ran: dict[Node, Forward] = {}  # each layer's last pass
        self._unfinished: Forward | None = None
        self._has_written = False
        self._reached: dict[str, int] = {}  # for a diff, the earliest layer that has added to it
        for node in filter(_is_hosted, self.graph):
            self._adopt(node)
        for place, blob in self.params.items():
            self.weights.attach(place, blob.values)

    def share(self, place: Place, values: Lazy) -> None:
        self.params[place].values = values
        self.weights.attach(place, values)

    def reshape(self) -> None:
        for stretch in self._split(self.whole):
            if _is_hosted(node := stretch.nodes[0]):
                node.layer.instance.reshape(*self._ports(node))
            elif not any(isinstance(node.layer, OctreeLayer) for node in stretch.nodes):  # their data tells
                forms = self._begin(stretch).forms
                for name, edge in stretch.last.items():
                    if forms[edge].padded_axis is None:
                        self.blobs[name].reshape(*forms[edge].shape)

    def forward(self, span: range, wanted: Collection[str], finishes: bool = True) -> None:
        """Computes the `wanted` blobs now, and any other if it is read. Unless it `finishes`, call `finish` later."""
        self.sources.load(self.graph.nodes[span.start : span.stop], self._key())
        stretches = self._split(span)
        for index, stretch in enumerate(stretches):
            self.finish()
            if _is_hosted(node := stretch.nodes[0]):
                node.layer.instance.reshape(*self._ports(node))
                node.layer.instance.forward(*self._ports(node))
                continue
            needed = {edge.name for later in stretches[index + 1 :] for edge in later.fed}.union(wanted)
            edges = [e for name, e in stretch.last.items() if name in needed or self.blobs[name].values.is_watched]
            edges += [edge for edge in self.graph.losses if AUTOMATIC in needed and edge in stretch.made]
            self._unfinished = forward = self._begin(stretch, list(dict.fromkeys(edges)))
            self._ran.update(dict.fromkeys(stretch.nodes, forward))
            for name, edge in stretch.last.items():
                self.blobs[name].values.defer(forward, edge)
        if finishes:
            self.finish()

    def finish(self) -> None:
        """Keeps the state that the last forward pass leaves, and shows its values in the arrays that are held."""
        forward, self._unfinished = self._unfinished, None
        if forward is not None:
            self.weights.update(forward.finish())
            _refresh(self.blobs[edge.name].values for edge in forward.wanted)
            if forward.stretch.writes_files:
                if self._has_written:  # Caffe aborts here
                    raise DataError(
                        "A second pass would replace what HDF5Output wrote of the first. To keep many batches, use "
                        "jcaffe test, or read the layer's bottoms from net.blobs and remove it."
                    )
                self._has_written = True
                with HDF5Outputs(self.graph) as files:
                    files.write({name: self.blobs[name].data for name in files.names})

    def loss(self) -> float:
        """Of the last forward pass."""
        return sum(edge.loss_weight * float(np.sum(np.asarray(self._value(edge)))) for edge in self.graph.losses)

    def backward(self, span: range, wanted: Collection[str]) -> None:
        """Each layer is differentiated at the values of the pass that last ran it."""
        for whole in reversed(self._split(span)):
            if _is_hosted(whole.nodes[0]):
                self._hosted_backward(whole)
                continue
            for forward, nodes in reversed([(f, tuple(g)) for f, g in itertools.groupby(whole.nodes, self._ran.get)]):
                stretch = self._stretch(nodes)
                self._compiled_backward(stretch, forward or self._begin(stretch), wanted)
        self.finish()

    def _compiled_backward(self, stretch: Stretch, forward: Forward, wanted: Collection[str]) -> None:
        arriving = ((edge, self._arriving(edge, stretch)) for edge in (*stretch.fed, *stretch.made))
        seeds = [(edge, seed) for edge, seed in arriving if seed is not None] + _loss_seeds(stretch.made)
        changed = {name: edge for name, edge in stretch.first.items() if edge in stretch.read}
        needed = {edge.name for edge in stretch.fed if _is_computed(edge)}.union(wanted)
        edges = [edge for name, edge in changed.items() if name in needed or self.blobs[name].gradients.is_watched]
        backward = Backward(stretch, forward, seeds, edges)
        for place, gradient in backward.learned.items():
            self.params[place].add_to_diff(gradient)
        for name, edge in changed.items():
            self.blobs[name].gradients.defer(backward, edge)
        self._reached.update(dict.fromkeys(changed, self._places[stretch.nodes[0]]))
        _refresh(self.blobs[edge.name].gradients for edge in edges)

    def _hosted_backward(self, stretch: Stretch) -> None:
        (node,) = stretch.nodes
        bottoms, tops = self._ports(node)
        for edge, weight in _loss_seeds(node.tops):
            self.blobs[edge.name].add_to_diff(constant(self.blobs[edge.name].shape, weight))
        apart = {self.blobs[e.name]: self._arriving(e, stretch) for e in node.bottoms if e.name not in stretch.last}
        for blob in apart:
            blob.clear_diff()
        flags = [flag and self._learns(edge) for edge, flag in zip(node.bottoms, node.propagate_down, strict=True)]
        is_under_loss = node in trace_back(self.graph, self.graph.losses)[0]
        if self.graph.force_backward or (is_under_loss and (any(flags) or stretch.learning)):
            node.layer.instance.backward(tops, flags, bottoms)
        for blob, gradient in apart.items():
            if gradient is not None:
                blob.add_to_diff(gradient)
        self._reached.update((edge.name, self._places[node]) for edge in node.bottoms)

    def _arriving(self, edge: Edge, stretch: Stretch) -> Any:
        """What the blob's diff holds from later layers or from the user, and not from this stretch's last pass."""
        if edge not in stretch.read:
            is_in_diff = edge.consumers or not edge.loss_weight or _keeps_its_weight(edge)
            return self.blobs[edge.name].gradient() if is_in_diff else None
        end = self._places[stretch.nodes[-1]]
        is_later = self._places[edge.consumers[-1].node] > end and self._reached.get(edge.name, end) > end
        return self.blobs[edge.name].gradient() if is_later else None

    def _learns(self, edge: Edge) -> bool:
        """Whether Caffe would ask a layer for this bottom's gradient."""
        return self.graph.force_backward or bool(self._stretch(tuple(trace_back(self.graph, [edge])[0])).learning)

    def _begin(self, stretch: Stretch, wanted: Sequence[Edge] = ()) -> Forward:
        fed = {edge: self.blobs[edge.name].values.read() for edge in stretch.fed}
        return Forward(stretch, self.weights.model(), fed, self._key(), wanted)

    def _value(self, edge: Edge) -> Any:
        forward = edge.producer and self._ran.get(edge.producer.node)
        return forward.value(edge) if forward else self.blobs[edge.name].values.read()

    def _key(self) -> np.ndarray:
        return np.array([self._seed, next(self._passes)], np.uint32)

    def _split(self, span: range) -> list[Stretch]:
        if span not in self._spans:
            nodes = [node for node in self.graph.nodes[span.start : span.stop] if not isinstance(node.layer, Source)]
            groups = itertools.groupby(nodes, lambda node: _is_hosted(node) and node)
            self._spans[span] = [self._stretch(tuple(group)) for _, group in groups]
        return self._spans[span]

    def _stretch(self, nodes: tuple[Node, ...]) -> Stretch:
        return self._stretches.setdefault(nodes, Stretch(self.graph, nodes))

    def _ports(self, node: Node) -> tuple[list[Blob], list[Blob]]:
        return [self.blobs[edge.name] for edge in node.bottoms], [self.blobs[edge.name] for edge in node.tops]

    def _adopt(self, node: Node) -> None:
        """Takes over what a Python layer made in its `setup`, and gives it the blobs that it shares."""
        own = node.layer.instance.blobs
        for index, slot in enumerate(node.stored):
            if slot.owned:
                own[index].values.write(self.params[slot.owner, slot.name].values.read())
                self.params[slot.owner, slot.name] = own[index]
            own.share(index, self.params[slot.owner, slot.name])
        for edge, top in zip(node.tops, node.layer.tops, strict=True):
            self.blobs[edge.name].values = top.values


def _is_hosted(node: Node) -> bool:
    return isinstance(node.layer, Hosted)


def _is_computed(edge: Edge) -> bool:
    return edge.producer is not None and bool(edge.producer.node.bottoms or edge.producer.node.slots)


def _keeps_its_weight(edge: Edge) -> bool:
    """Whether a loss weight can lie in the blob's diff, because nothing else is ever written there."""
    return not edge.consumers and not edge.version and edge.name != AUTOMATIC


def _loss_seeds(edges: Iterable[Edge]) -> list[tuple[Edge, Any]]:
    return [(edge, np.float32(edge.loss_weight)) for edge in edges if edge.loss_weight and not _keeps_its_weight(edge)]


def _refresh(mirrors: Iterable[Lazy]) -> None:
    for mirror in mirrors:
        if mirror.is_held:
            mirror.settle()
