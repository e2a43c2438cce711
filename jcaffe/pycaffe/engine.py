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
from jcaffe.pycaffe.python_layer import HostLayer
from jcaffe.pycaffe.segment import Segment
from jcaffe.pycaffe.sharing import diff_holds_loss_weight, has_blob, make_blobs
from jcaffe.pycaffe.sources import Sources
from jcaffe.pycaffe.splits import Entry, caffe_layers
from jcaffe.pycaffe.storage import Deferred, Lazy, View
from jcaffe.runtime import Model

Hook = Callable[[int], Any]


class Engine:
    """The executor behind a `caffe.Net`: it owns the blobs, and runs forward and backward passes over them.

    `entries` lists the layers as Caffe does. A `span` is a range of positions in that list, and `fetches` names the
    blobs that the caller needs at once.
    """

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
        self._segments: dict[tuple[Entry, ...], Segment] = {}
        self._spans: dict[range, list[Segment]] = {}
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
        """Gives every blob the shape that follows from the inputs' shapes, and computes no values."""
        check_not_forked()
        for segment in self._segments_in(self.whole):
            if _is_host_layer(entry := segment.entries[0]):
                entry.nodes[0].layer.instance.reshape(*self._bottoms_and_tops(entry))
            elif segment.nodes and not any(isinstance(n.layer, OctreeLayer) for n in segment.nodes):  # sized by data
                forward = self._start_forward(segment)
                for name, edge in segment.last.items():
                    if (shape := forward.planned_shape(edge)) is not None:
                        self.blobs[name].reshape(*shape)

    def forward(self, span: range, fetches: Collection[str], finishes: bool = True) -> None:
        """Runs the span forward. The `fetches` are computed now, and any other blob when it is read.

        With `finishes=False` the last segment is left pending, so that a backward pass can run it in the same program.
        Call `finish` afterwards.
        """
        with self.on_device():
            for part in self._between_hooks(span, "forward"):
                self.sources.load([node for position in part for node in self.entries[position].nodes], self._key())
                segments = self._segments_in(part)
                for index, segment in enumerate(segments):
                    self.finish()
                    needed = {edge.name for later in segments[index + 1 :] for edge in later.feeds}.union(fetches)
                    self._forward(segment, needed)
                if finishes or part != span:
                    self.finish()

    def finish(self) -> None:
        """Completes the pending forward pass: stores its state, updates held arrays, and writes HDF5 outputs."""
        forward, self._unfinished = self._unfinished, None
        if forward is not None:
            self.parameters.weights.update(forward.finish())
            _refresh(self.blobs[edge.name].values for edge in forward.fetches)
            if forward.segment.writes_files:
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

    def backward(self, span: range, fetches: Collection[str]) -> None:
        """Differentiates each layer at the values of its last forward pass, or at those that have replaced them."""
        with self.on_device():
            for part in self._between_hooks(span, "backward"):
                for whole in reversed(self._segments_in(part)):
                    if _is_host_layer(whole.entries[0]):
                        self._host_backward(whole)
                        continue
                    groups = [(f, tuple(g)) for f, g in itertools.groupby(whole.entries, self._ran.get)]
                    for forward, entries in reversed(groups):
                        self._backward_with_edits(entries, forward, fetches)
                self.finish()

    def _between_hooks(self, span: range, direction: str) -> Iterator[range]:
        """Yields the whole span or, if the script has added hooks, one layer at a time between their calls."""
        before, after = (self.hooks.get(f"{when}_{direction}", []) for when in ("before", "after"))
        if not before and not after:
            yield span
            return
        for position in span if direction == "forward" else reversed(span):
            for hook in before:
                hook(position)
            yield range(position, position + 1)
            self.finish()
            for hook in after:
                hook(position)

    def _forward(self, segment: Segment, needed: Collection[str]) -> None:
        # A layer that works in place must not count as a user's edit, so its blob keeps its stamp.
        stamps = {
            storage: storage.stamp for storage in (self.blobs[edge.name].values.storage for edge in segment.feeds)
        }
        written = {name: edge for name, edge in segment.last.items() if edge not in segment.views}
        forward = None
        if _is_host_layer(entry := segment.entries[0]):
            entry.nodes[0].layer.instance.reshape(*self._bottoms_and_tops(entry))
            entry.nodes[0].layer.instance.forward(*self._bottoms_and_tops(entry))
        else:
            edges = self._eager_edges(written, "values", needed)
            edges += [edge for edge in self.graph.losses if AUTOMATIC in needed and edge in segment.made]
            self._unfinished = forward = self._start_forward(segment, list(dict.fromkeys(edges)))
            self._ran.update(dict.fromkeys(segment.entries, forward))
            for name, edge in segment.last.items():
                values = self.blobs[name].values
                if isinstance(values, View) and name not in written:
                    values.find_shape = partial(forward.shape, edge)
                else:
                    values.defer(forward.deferred(edge))
        for name in written:
            if (storage := self.blobs[name].values.storage) in stamps:
                storage.stamp = stamps[storage]
        if forward is not None:
            names = (*(edge.name for edge in segment.feeds), *segment.last)
            forward.stamps = {name: self.blobs[name].values.storage.stamp for name in names}

    def _eager_edges(self, written: Mapping[str, Edge], side: str, needed: Collection[str]) -> list[Edge]:
        """Returns the edges that a pass should compute at once. Of blobs that share memory, the last is computed."""
        storages = {getattr(self.blobs[name], side).storage for name in needed if name in self.blobs}
        edges = {getattr(self.blobs[name], side).storage: edge for name, edge in written.items()}
        return [edge for storage, edge in edges.items() if storage in storages or storage.is_watched]

    def _backward_with_edits(self, entries: Sequence[Entry], forward: Forward | None, fetches: Collection[str]) -> None:
        """Runs backward through layers that ran together. One that reads an edited value is differentiated alone."""
        if forward is None:
            for entry in reversed(entries):
                segment = self._segment((entry,))
                self._compiled_backward(segment, self._start_forward(segment), fetches)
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
                self._compiled_backward(self._segment(group), forward, fetches)
            else:
                self._edited_backward(self._segment(group), forward, edited, fetches)

    def _edited_backward(
        self, segment: Segment, forward: Forward, edited: Collection[str], fetches: Collection[str]
    ) -> None:
        """Runs backward through one layer whose blobs or weights were edited after its forward pass."""
        (entry,), node = segment.entries, segment.nodes[0]
        new = {edge: self.blobs[edge.name] for edge in edits.read_again(node) if edge.name in edited}
        edits.check_edit_supported(node, new)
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
            diff = sum((np.asarray(seed) for _, seed in self._seeds(segment)), np.zeros_like(y))
            diff = edits.FROM_TOPS[node.type](node.spec, x, y, diff) * node.propagate_down[0]
            self.blobs[entry.bottoms[0]].gradients.write(diff.astype(np.float32))
        else:
            model = replace(forward.model, params=self.parameters.model().params)
            feeds = {edge: value(edge) for edge in segment.feeds}
            self._compiled_backward(segment, Forward(segment, model, feeds, forward.key, forward.device), fetches)

    def _compiled_backward(self, segment: Segment, forward: Forward, fetches: Collection[str]) -> None:
        """Runs backward through a segment, adds to the weights' diffs, and defers the blobs' diffs."""
        needed = {own.name for own, edge in segment.backward_inputs.items() if _is_computed(edge)}.union(fetches)
        edges = self._eager_edges(segment.diffs, "gradients", needed)
        backward = Backward(segment, forward, self._seeds(segment), edges)
        self.parameters.add_to_diffs(backward.learned)
        diffs = {name: backward.deferred(edge) for name, edge in segment.diffs.items()}
        for edge, split in segment.splits.items():
            for name, port in split.readers.items():
                if port is not None and self._owners[port.node] in segment.members:
                    share = Deferred(
                        partial(self._split_top_diff, port, forward, backward), partial(forward.shape, edge)
                    )
                    diffs = {name: share} | diffs
        for name, deferred in diffs.items():
            self.blobs[name].gradients.defer(deferred)
        _refresh(self.blobs[name].gradients for name in diffs)

    def _split_top_diff(self, port: Port, forward: Forward, backward: Backward) -> Any:
        """Computes the diff of a Split's top: what its one reader adds to the gradient of the Split's bottom."""
        segment = self._segment((self._owners[port.node],))
        seeds = [(top, backward.value(top)) for top in segment.made]
        return Backward(segment, forward, seeds, (), learns=False).value(segment.own_inputs[port])

    def _host_backward(self, segment: Segment) -> None:
        """Calls a Python layer's `backward`, if Caffe would."""
        (entry,), (node,) = segment.entries, segment.nodes
        bottoms, tops = self._bottoms_and_tops(entry)
        for edge, weight in self._loss_seeds(node.tops):
            blob = self.blobs[edge.name]
            blob.diff = weight + (blob.diff if edge.consumers else 0)
        flags = [
            flag and self._needs_gradient(edge) for edge, flag in zip(node.bottoms, node.propagate_down, strict=True)
        ]
        is_under_loss = node in trace_back(self.graph, self.graph.losses)[0]
        if self.graph.force_backward or (is_under_loss and (any(flags) or segment.learning)):
            node.layer.instance.backward(tops, flags, bottoms)

    def _seeds(self, segment: Segment) -> Seeds:
        """Returns the gradients that enter the segment: from later layers, from the user and from loss weights."""
        arriving = [
            (edge, name)
            for edge, split in segment.splits.items()
            for name, port in split.readers.items()
            if port is None or self._owners[port.node] not in segment.members
        ]
        for edge in segment.made:
            is_in_diff = edge.consumers or not edge.loss_weight or diff_holds_loss_weight(self.graph, edge)
            if is_in_diff and has_blob(self.graph, edge) and edge not in segment.read and edge not in segment.splits:
                arriving.append((edge, edge.name))
        seeds = ((edge, self.blobs[name].gradient()) for edge, name in arriving)
        return [(edge, seed) for edge, seed in seeds if seed is not None] + self._loss_seeds(segment.made)

    def _loss_seeds(self, edges: Iterable[Edge]) -> list[tuple[Edge, Any]]:
        """Returns the loss weights that lie in no blob's diff."""
        weighted = (edge for edge in edges if edge.loss_weight and not diff_holds_loss_weight(self.graph, edge))
        return [(edge, np.float32(edge.loss_weight)) for edge in weighted if edge not in self._split_losses]

    def _needs_gradient(self, edge: Edge) -> bool:
        """Tells whether Caffe would ask a layer for this bottom's gradient."""
        before = tuple(self._owners[node] for node in trace_back(self.graph, [edge])[0] if node in self._owners)
        return self.graph.force_backward or bool(self._segment(before).learning)

    def _start_forward(self, segment: Segment, fetches: Sequence[Edge] = ()) -> Forward:
        feeds = {edge: self.blobs[edge.name].values.read() for edge in segment.feeds}
        return Forward(segment, self.parameters.model(), feeds, self._key(), self.device, fetches)

    def _value(self, edge: Edge) -> Any:
        forward = edge.producer and self._ran.get(self._owners[edge.producer.node])
        return forward.value(edge) if forward else self.blobs[edge.name].values.read()

    def _key(self) -> np.ndarray:
        return np.array([self._seed, next(self._passes)], np.uint32)

    def _segments_in(self, span: range) -> list[Segment]:
        """Splits the span into segments. Each Python layer is a segment of its own."""
        if span not in self._spans:
            entries = filter(_computes, self.entries[span.start : span.stop])
            groups = itertools.groupby(entries, lambda entry: _is_host_layer(entry) and entry)
            self._spans[span] = [self._segment(tuple(group)) for _, group in groups]
        return self._spans[span]

    def _segment(self, entries: tuple[Entry, ...]) -> Segment:
        return self._segments.setdefault(entries, Segment(self.net, entries, self._split_tops))

    def _bottoms_and_tops(self, entry: Entry) -> tuple[list[Blob], list[Blob]]:
        return [self.blobs[name] for name in entry.bottoms], [self.blobs[name] for name in entry.tops]


def _is_host_layer(entry: Entry) -> bool:
    return any(isinstance(node.layer, HostLayer) for node in entry.nodes)


def _computes(entry: Entry) -> bool:
    return entry.split is not None or not all(isinstance(node.layer, Source) for node in entry.nodes)


def _is_computed(edge: Edge) -> bool:
    node: Node | None = edge.producer.node if edge.producer else None
    return node is not None and bool(node.bottoms or node.slots)


def _refresh(sides: Iterable[Lazy | View]) -> None:
    """Computes the deferred values of which a user holds an array, so that the array shows them."""
    for side in sides:
        if side.storage.is_held:
            side.storage.materialize()
