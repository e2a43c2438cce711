"""Runs ranges of a net's layers over its blobs, as Caffe's `ForwardFromTo` and `BackwardFromTo` do.

Layers run together as compiled programs. A Python layer runs between two of them on the net's own blobs, so it may keep
a state, or choose its tops' shapes from the data.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jcaffe.compiler import trace_back
from jcaffe.data.hdf5_output import HDF5Outputs
from jcaffe.errors import DataError, WeightsError
from jcaffe.forking import check_not_forked
from jcaffe.graph import Edge, Node, Role
from jcaffe.graph.ir import AUTOMATIC, Port
from jcaffe.layers.sources import Source
from jcaffe.ocnn.layers.base import OctreeLayer
from jcaffe.pycaffe import edits, runtime
from jcaffe.pycaffe.blob import Blob
from jcaffe.pycaffe.parameters import Parameters
from jcaffe.pycaffe.passes import Backward, Forward, Seeds
from jcaffe.pycaffe.python_layer import Hosted
from jcaffe.pycaffe.sharing import has_blob, keeps_its_weight, make_blobs
from jcaffe.pycaffe.sources import Sources
from jcaffe.pycaffe.splits import Entry, caffe_layers
from jcaffe.pycaffe.storage import Deferred, Lazy, View
from jcaffe.pycaffe.stretch import Stretch
from jcaffe.runtime import Model

Hook = Callable[[int], Any]


class Engine:
    """A `span` is a range of places in `entries`, which are the layers as Caffe lists them."""

    def __init__(self, model: Model) -> None:
        self.net, self.graph, self.entries = model.net, model.net.graph, caffe_layers(model.net)
        self.whole = range(len(self.entries))
        self.blobs, self.parameters = make_blobs(self.graph, self.entries), Parameters(model)
        self.device = runtime.chosen_device()
        self.hooks: dict[str, list[Hook]] = {}  # by the name of the method of `Net` that added them
        self._seed, self._passes = runtime.new_seed(), itertools.count()
        self.sources = Sources(self.net, self.blobs, self._seed)
        self._split_tops = {port: top for each in self.entries for top, port in each.readers.items() if port}
        self._split_losses = {each.split for each in self.entries if None in each.readers.values()}
        self._owners = {node: entry for entry in self.entries for node in entry.nodes}
        self._stretches: dict[tuple[Entry, ...], Stretch] = {}
        self._spans: dict[range, list[Stretch]] = {}
        self._ran: dict[Entry, Forward] = {}  # each layer's last pass
        self._unfinished: Forward | None = None
        self._has_written = False

    @contextmanager
    def on_device(self) -> Iterator[None]:
        """Makes and computes arrays on the net's device. A net that has none yet moves to the one that is chosen."""
        moves = self.device is None and runtime.chosen_device() is not None
        self.device = self.device or runtime.chosen_device()
        with runtime.on_device(self.device):
            for blob in self.parameters.blobs.values() if moves else ():
                blob.values.write(runtime.moved(blob.values.read()))
            try:
                yield
            except WeightsError:
                self.parameters.check_shapes()
                raise

    def reshape(self) -> None:
        check_not_forked()
        for stretch in self._split(self.whole):
            if _is_hosted(entry := stretch.entries[0]):
                entry.nodes[0].layer.instance.reshape(*self._ports(entry))
            elif stretch.nodes and not any(isinstance(n.layer, OctreeLayer) for n in stretch.nodes):  # their data tells
                plan = self._begin(stretch).plan
                for name, edge in stretch.last.items():
                    if (shape := plan.shape(edge)) is not None:
                        self.blobs[name].reshape(*shape)

    def forward(self, span: range, wanted: Collection[str], finishes: bool = True) -> None:
        """Computes the `wanted` blobs now, and any other if it is read. Unless it `finishes`, call `finish` later."""
        with self.on_device():
            for part in self._between_hooks(span, "forward"):
                self.sources.load([node for place in part for node in self.entries[place].nodes], self._key())
                stretches = self._split(part)
                for index, stretch in enumerate(stretches):
                    self.finish()
                    needed = {edge.name for later in stretches[index + 1 :] for edge in later.fed}.union(wanted)
                    self._forward(stretch, needed)
                if finishes or part != span:
                    self.finish()

    def finish(self) -> None:
        """Keeps the state that the last forward pass leaves, and shows its values in the arrays that are held."""
        forward, self._unfinished = self._unfinished, None
        if forward is not None:
            self.parameters.weights.update(forward.finish())
            _refresh(self.blobs[edge.name].values for edge in forward.wanted)
            if forward.stretch.writes_files:
                if self._has_written:  # Caffe aborts here
                    raise DataError(
                        "A second pass would replace what HDF5Output wrote of the first. To keep many batches, read "
                        "the layer's bottoms from net.blobs after each pass, and remove the layer."
                    )
                self._has_written = True
                with HDF5Outputs(self.graph) as files:
                    files.write({name: self.blobs[name].data for name in files.names})

    def loss(self, span: range) -> float:
        """Returns the weighted loss of these layers in their last forward pass."""
        entries = self.entries[span.start : span.stop]
        edges = (edge for entry in entries for node in entry.nodes for edge in node.tops if edge.loss_weight)
        return sum(edge.loss_weight * float(np.sum(np.asarray(self._value(edge)))) for edge in edges)

    def backward(self, span: range, wanted: Collection[str]) -> None:
        """Differentiates each layer at the values of its last forward pass, or at those that have replaced them."""
        with self.on_device():
            for part in self._between_hooks(span, "backward"):
                for whole in reversed(self._split(part)):
                    if _is_hosted(whole.entries[0]):
                        self._hosted_backward(whole)
                        continue
                    groups = [(f, tuple(g)) for f, g in itertools.groupby(whole.entries, self._ran.get)]
                    for forward, entries in reversed(groups):
                        self._backward_with_edits(entries, forward, wanted)
                self.finish()

    def _between_hooks(self, span: range, direction: str) -> Iterator[range]:
        """Yields the whole span or, if the script has added hooks, one layer at a time between their calls."""
        before, after = (self.hooks.get(f"{when}_{direction}", []) for when in ("before", "after"))
        if not before and not after:
            yield span
            return
        for place in span if direction == "forward" else reversed(span):
            for hook in before:
                hook(place)
            yield range(place, place + 1)
            self.finish()
            for hook in after:
                hook(place)

    def _forward(self, stretch: Stretch, needed: Collection[str]) -> None:
        # A layer that works in place is no edit of the blob, to the layers before it.
        fed = {storage: storage.stamp for storage in (self.blobs[edge.name].values.storage for edge in stretch.fed)}
        written = {name: edge for name, edge in stretch.last.items() if edge not in stretch.views}
        forward = None
        if _is_hosted(entry := stretch.entries[0]):
            entry.nodes[0].layer.instance.reshape(*self._ports(entry))
            entry.nodes[0].layer.instance.forward(*self._ports(entry))
        else:
            edges = self._at_once(written, "values", needed)
            edges += [edge for edge in self.graph.losses if AUTOMATIC in needed and edge in stretch.made]
            self._unfinished = forward = self._begin(stretch, list(dict.fromkeys(edges)))
            self._ran.update(dict.fromkeys(stretch.entries, forward))
            for name, edge in stretch.last.items():
                values = self.blobs[name].values
                if isinstance(values, View) and name not in written:
                    values.find_shape = partial(forward.shape, edge)
                else:
                    values.defer(forward.deferred(edge))
        for name in written:
            if (storage := self.blobs[name].values.storage) in fed:
                storage.stamp = fed[storage]
        if forward is not None:
            names = (*(edge.name for edge in stretch.fed), *stretch.last)
            forward.stamps = {name: self.blobs[name].values.storage.stamp for name in names}

    def _at_once(self, written: Mapping[str, Edge], side: str, needed: Collection[str]) -> list[Edge]:
        """Returns the edges that a pass should compute at once. Of blobs that share memory, the last is computed."""
        storages = {getattr(self.blobs[name], side).storage for name in needed if name in self.blobs}
        edges = {getattr(self.blobs[name], side).storage: edge for name, edge in written.items()}
        return [edge for storage, edge in edges.items() if storage in storages or storage.is_watched]

    def _backward_with_edits(self, entries: Sequence[Entry], forward: Forward | None, wanted: Collection[str]) -> None:
        """Goes back through layers that ran together. One that reads an edited value is differentiated on its own."""
        if forward is None:
            for entry in reversed(entries):
                stretch = self._stretch((entry,))
                self._compiled_backward(stretch, self._begin(stretch), wanted)
            return
        edited = {name for name, stamp in forward.stamps.items() if self.blobs[name].values.storage.stamp is not stamp}
        now, then = self.parameters.model().params, forward.model.params

        def if_edited(entry: Entry) -> Entry | None:
            for node in entry.nodes:
                slots = (slot for slot in node.stored if slot.role is Role.LEARNED)
                if any(now[slot.owner][slot.name] is not then[slot.owner][slot.name] for slot in slots):
                    return entry
                if edited and any(edge.name in edited for edge in edits.read_again(node)):
                    return entry
            return None

        for alone, group in reversed([(key, tuple(group)) for key, group in itertools.groupby(entries, if_edited)]):
            if alone is None:
                self._compiled_backward(self._stretch(group), forward, wanted)
            else:
                self._edited_backward(self._stretch(group), forward, edited, wanted)

    def _edited_backward(
        self, stretch: Stretch, forward: Forward, edited: Collection[str], wanted: Collection[str]
    ) -> None:
        (entry,), node = stretch.entries, stretch.nodes[0]
        new = {edge: self.blobs[edge.name] for edge in edits.read_again(node) if edge.name in edited}
        edits.check_follows(node, new)
        for edge, blob in new.items():
            if blob.shape != forward.shape(edge):
                raise DataError(
                    f'{node}: the blob "{edge.name}" had the shape {forward.shape(edge)} in its forward pass, but now '
                    f"has {blob.shape}. Call forward again before backward."
                )

        def value(edge: Edge) -> Any:
            return new[edge].values.read() if edge in new else forward.value(edge)

        if node.type in edits.FROM_TOPS:
            x, y = (np.asarray(value(edge)) for edge in (*node.bottoms, *node.tops))
            diff = sum((np.asarray(seed) for _, seed in self._seeds(stretch)), np.zeros_like(y))
            diff = edits.FROM_TOPS[node.type](node.spec, x, y, diff) * node.propagate_down[0]
            self.blobs[entry.bottoms[0]].gradients.write(diff.astype(np.float32))
        else:
            model = replace(forward.model, params=self.parameters.model().params)
            fed = {edge: value(edge) for edge in stretch.fed}
            self._compiled_backward(stretch, Forward(stretch, model, fed, forward.key, forward.device), wanted)

    def _compiled_backward(self, stretch: Stretch, forward: Forward, wanted: Collection[str]) -> None:
        needed = {own.name for own, edge in stretch.backward_inputs.items() if _is_computed(edge)}.union(wanted)
        edges = self._at_once(stretch.diffs, "gradients", needed)
        backward = Backward(stretch, forward, self._seeds(stretch), edges)
        self.parameters.add_to_diffs(backward.learned)
        diffs = {name: backward.deferred(edge) for name, edge in stretch.diffs.items()}
        for edge, split in stretch.splits.items():
            for name, port in split.readers.items():
                if port is not None and self._owners[port.node] in stretch.members:
                    share = Deferred(partial(self._share, port, forward, backward), partial(forward.shape, edge))
                    diffs = {name: share} | diffs
        for name, deferred in diffs.items():
            self.blobs[name].gradients.defer(deferred)
        _refresh(self.blobs[name].gradients for name in diffs)

    def _share(self, port: Port, forward: Forward, backward: Backward) -> Any:
        """Computes the diff of a Split's top: what its one reader adds to the gradient of the Split's bottom."""
        stretch = self._stretch((self._owners[port.node],))
        seeds = [(top, backward.value(top)) for top in stretch.made]
        return Backward(stretch, forward, seeds, (), learns=False).value(stretch.own_inputs[port])

    def _hosted_backward(self, stretch: Stretch) -> None:
        (entry,), (node,) = stretch.entries, stretch.nodes
        bottoms, tops = self._ports(entry)
        for edge, weight in self._loss_seeds(node.tops):
            blob = self.blobs[edge.name]
            blob.diff = weight + (blob.diff if edge.consumers else 0)
        flags = [flag and self._learns(edge) for edge, flag in zip(node.bottoms, node.propagate_down, strict=True)]
        is_under_loss = node in trace_back(self.graph, self.graph.losses)[0]
        if self.graph.force_backward or (is_under_loss and (any(flags) or stretch.learning)):
            node.layer.instance.backward(tops, flags, bottoms)

    def _seeds(self, stretch: Stretch) -> Seeds:
        """Returns the gradients that enter the stretch: from later layers, from the user and from loss weights."""
        arriving = [
            (edge, name)
            for edge, split in stretch.splits.items()
            for name, port in split.readers.items()
            if port is None or self._owners[port.node] not in stretch.members
        ]
        for edge in stretch.made:
            is_in_diff = edge.consumers or not edge.loss_weight or keeps_its_weight(self.graph, edge)
            if is_in_diff and has_blob(self.graph, edge) and edge not in stretch.read and edge not in stretch.splits:
                arriving.append((edge, edge.name))
        seeds = ((edge, self.blobs[name].gradient()) for edge, name in arriving)
        return [(edge, seed) for edge, seed in seeds if seed is not None] + self._loss_seeds(stretch.made)

    def _loss_seeds(self, edges: Iterable[Edge]) -> list[tuple[Edge, Any]]:
        """Returns the loss weights that lie in no blob's diff."""
        weighted = (edge for edge in edges if edge.loss_weight and not keeps_its_weight(self.graph, edge))
        return [(edge, np.float32(edge.loss_weight)) for edge in weighted if edge not in self._split_losses]

    def _learns(self, edge: Edge) -> bool:
        """Whether Caffe would ask a layer for this bottom's gradient."""
        before = tuple(self._owners[node] for node in trace_back(self.graph, [edge])[0] if node in self._owners)
        return self.graph.force_backward or bool(self._stretch(before).learning)

    def _begin(self, stretch: Stretch, wanted: Sequence[Edge] = ()) -> Forward:
        fed = {edge: self.blobs[edge.name].values.read() for edge in stretch.fed}
        return Forward(stretch, self.parameters.model(), fed, self._key(), self.device, wanted)

    def _value(self, edge: Edge) -> Any:
        forward = edge.producer and self._ran.get(self._owners[edge.producer.node])
        return forward.value(edge) if forward else self.blobs[edge.name].values.read()

    def _key(self) -> np.ndarray:
        return np.array([self._seed, next(self._passes)], np.uint32)

    def _split(self, span: range) -> list[Stretch]:
        """Cuts the span at its Python layers."""
        if span not in self._spans:
            entries = filter(_computes, self.entries[span.start : span.stop])
            groups = itertools.groupby(entries, lambda entry: _is_hosted(entry) and entry)
            self._spans[span] = [self._stretch(tuple(group)) for _, group in groups]
        return self._spans[span]

    def _stretch(self, entries: tuple[Entry, ...]) -> Stretch:
        return self._stretches.setdefault(entries, Stretch(self.net, entries, self._split_tops))

    def _ports(self, entry: Entry) -> tuple[list[Blob], list[Blob]]:
        return [self.blobs[name] for name in entry.bottoms], [self.blobs[name] for name in entry.tops]


def _is_hosted(entry: Entry) -> bool:
    return any(isinstance(node.layer, Hosted) for node in entry.nodes)


def _computes(entry: Entry) -> bool:
    return entry.split is not None or not all(isinstance(node.layer, Source) for node in entry.nodes)


def _is_computed(edge: Edge) -> bool:
    node: Node | None = edge.producer.node if edge.producer else None
    return node is not None and bool(node.bottoms or node.slots)


def _refresh(sides: Iterable[Lazy | View]) -> None:
    for side in sides:
        if side.storage.is_held:
            side.storage.settle()
