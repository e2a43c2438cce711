"""pycaffe's `Net`."""

import functools
import logging
import os
import shutil
import tempfile
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from jcaffe.compiler import weights as stored_weights
from jcaffe.compiler.model import Model
from jcaffe.compiler.net import Source
from jcaffe.compiler.values import as_array, holds_octrees
from jcaffe.errors import DataError, DefinitionError, WeightsError, quoted, suggest
from jcaffe.formats import files, schema
from jcaffe.formats.definition import read_definition
from jcaffe.formats.files import StrPath
from jcaffe.formats.meanings import told_apart
from jcaffe.formats.weights import read_weights
from jcaffe.graph import Node
from jcaffe.pycaffe import runtime
from jcaffe.pycaffe.blob import BlobVec, Reshaped
from jcaffe.pycaffe.engine import Engine
from jcaffe.pycaffe.python_layer import Finder, Hosted
from jcaffe.training.recipe import Recipe

log = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]
Names = Iterable[str] | None


@dataclass(eq=False)
class BuiltIn:
    """One of `net.layers`. A Python layer is there as the user's own object."""

    type: str
    blobs: BlobVec


class Net:
    """`Net(file, phase, level=0, stages=None, weights=None)`, or the older `Net(file, weights, phase)`.

    Layers that the weights lack start from their fillers. `options` are those of `jcaffe.compile`.
    """

    def __init__(
        self,
        network_file: Source,
        phase: Any = schema.TEST,
        level: int | None = None,
        stages: Names = None,
        weights: StrPath | None = None,
        **options: Any,
    ) -> None:
        if isinstance(phase, str | os.PathLike):
            weights, phase, level = phase, schema.TEST if level is None else level, 0
        if phase not in (schema.TRAIN, schema.TEST):
            raise DefinitionError(f"The phase must be caffe.TRAIN or caffe.TEST, not {phase!r}.")
        definition = read_definition(network_file)
        read: Any = functools.cache(read_weights)
        if isinstance(weights, str | os.PathLike):
            definition = told_apart(definition, weights, read)
        options["layers"] = Finder.for_layers([definition]) | options.get("layers", {})
        recipe = Recipe(definition, schema.NetState(phase=phase))
        net, key = recipe.build(level=level or 0, stages=stages or (), **options), jax.random.key(runtime.new_seed())
        if isinstance(weights, str | os.PathLike):
            self._hold(Model(net, *stored_weights.load(net.graph, [weights], key, (), read)))
        else:
            self._hold(Model(net, *(net.init(key) if weights is None else net.load_weights(weights, key=key))))

    @classmethod
    def from_model(cls, model: Model) -> Self:
        net = cls.__new__(cls)
        net._hold(model)
        return net

    def to_model(self) -> Model:
        """The net as a `jcaffe.Model`, with the weights that it has now."""
        model = self._engine.weights.model()
        params, state = jax.tree.map(lambda array: array, (model.params, model.state))  # dicts of the caller's own
        return replace(model, params=params, state=state)

    def _hold(self, model: Model) -> None:
        self._engine = engine = Engine(model)
        definition, options = model.net.definition, model.net.options
        stages = [*definition.net.state.stage, *options.stages]
        written = Recipe(definition, schema.NetState(phase=options.caffe_phase, level=options.level, stage=stages))
        specs = [layer.spec for layer in written.layers]
        self._starts = _starts(specs, engine.graph.nodes)
        nodes = [engine.graph.nodes[start] if start < end else None for start, end in pairwise(self._starts)]

        self.name = engine.graph.name
        self.layers = [self._layer(spec.type, node) for spec, node in zip(specs, nodes, strict=True)]
        self._layer_names = [spec.name for spec in specs]
        self.layer_dict = OrderedDict(zip(self._layer_names, self.layers, strict=True))
        self.params = OrderedDict(
            (s.name, each.blobs) for s, each in zip(specs, self.layers, strict=True) if each.blobs
        )
        self.top_names = OrderedDict((spec.name, list(spec.top)) for spec in specs)
        self.bottom_names = OrderedDict((spec.name, list(spec.bottom)) for spec in specs)
        self.inputs = [top for spec in specs if spec.type == "Input" for top in spec.top] + engine.sources.unfed
        names = [top for spec in specs for top in spec.top] + engine.sources.unfed
        self.blobs = OrderedDict((name, engine.blobs[name]) for name in names)
        self._blob_names, self._blobs = list(self.blobs), list(self.blobs.values())
        self.blob_loss_weights = OrderedDict((name, engine.graph.edge(name).loss_weight) for name in self.blobs)
        self.outputs = [edge.name for edge in engine.graph.outputs if edge.name in self.blobs]

    def _layer(self, type_name: str, node: Node | None) -> Any:
        if node is not None and isinstance(node.layer, Hosted):
            return node.layer.instance
        shown = BlobVec()
        for slot in node.stored if node else ():
            blob = self._engine.params[slot.owner, slot.name]
            shown.append(blob if blob.shape == slot.shape else Reshaped(blob, slot.shape))
        return BuiltIn(type_name, shown)

    def forward(self, blobs: Names = None, start: str | None = None, end: str | None = None, **inputs: Any) -> Arrays:
        """Runs the layers from `start` to `end`. Gives the outputs, or the tops of `end`, and any further `blobs`."""
        span = self._span(start, end)
        names = self._known([*(self.outputs if end is None else self.top_names[end]), *_listed(blobs)])
        self._write("data", inputs, self.inputs)
        self._engine.forward(span, names)
        return {name: self.blobs[name].data for name in names}

    def backward(self, diffs: Names = None, start: str | None = None, end: str | None = None, **given: Any) -> Arrays:
        """Goes back from `start` to `end`. Gives the diffs of the inputs, or of `end`'s bottoms, and any further ones.

        The diffs of `params` add up until `clear_param_diffs`.
        """
        span = self._span(end, start)
        names = self._known([*(self.inputs if end is None else self.bottom_names[end]), *_listed(diffs)])
        self._write("diff", given, self.outputs)
        self._engine.backward(span, names)
        return {name: self.blobs[name].diff for name in names}

    def forward_all(self, blobs: Names = None, **inputs: Any) -> Arrays:
        """`forward` over any number of samples, in batches of the net's size."""
        return _joined([_copied(self.forward(blobs, **batch)) for batch in self._batch(inputs)], inputs)

    def forward_backward_all(self, blobs: Names = None, diffs: Names = None, **arrays: Any) -> tuple[Arrays, Arrays]:
        """`forward` and `backward` over any number of samples. `arrays` are inputs and the diffs of outputs."""
        values, gradients = [], []
        for batch in self._batch(arrays):
            inputs = {name: batch.pop(name) for name in self.inputs if name in batch}
            values.append(_copied(self.forward(blobs, **inputs)))
            gradients.append(_copied(self.backward(diffs, **batch)))
        return _joined(values, arrays), _joined(gradients, arrays)

    def reshape(self) -> None:
        """Gives every blob the shape that follows from the inputs'. `forward` does so too."""
        self._engine.reshape()

    def clear_param_diffs(self) -> None:
        for blob in self._engine.params.values():
            blob.clear_diff()

    def set_input_arrays(self, data: Any, labels: Any) -> None:
        """The samples of the MemoryData layer. Each forward pass takes the next batch of them."""
        self._engine.sources.set_arrays(data, labels)

    def copy_from(self, path: StrPath) -> None:
        """Takes the weights of the layers that the file and the net both have. The others stay as they are."""
        graph, stored = self._engine.graph, read_weights(path)
        if not (found := stored_weights.matched(graph, stored, path)):
            log.warning("Nothing is copied from %s: the net has none of its layers %s.", path, quoted(stored))
        for place, array in found.items():
            blob = self._engine.params[place]
            blob.values.write(jax.device_put(array.reshape(blob.shape), may_alias=False))

    load_hdf5 = copy_from

    def share_with(self, other: "Net") -> None:
        """From now on, each layer that `other` has too uses that net's very weights."""
        mine, theirs = self._engine, other._engine
        model, given = self.to_model(), other.to_model()
        stored_weights.shared(theirs.graph, (given.params, given.state), mine.graph, (model.params, model.state))
        for node in mine.graph:
            if stored_weights.gives(theirs.graph, node):
                for slot, source in zip(node.stored, theirs.graph[node.name].stored, strict=True):
                    mine.share((slot.owner, slot.name), theirs.params[source.owner, source.name].values)

    def save(self, path: StrPath) -> None:
        model = self.to_model()
        model.net.save_weights(path, model.params, model.state)

    def save_hdf5(self, path: StrPath) -> None:
        """HDF5, whatever the file is called."""
        with files.replacing(path, WeightsError) as draft, tempfile.TemporaryDirectory() as folder:
            self.save(Path(folder, "weights.h5"))
            shutil.copyfile(Path(folder, "weights.h5"), draft)

    def _forward(self, start: int, end: int) -> float:
        """By the layers' numbers, as some scripts call it. Gives the loss, if all the layers ran."""
        span = range(self._starts[start], self._starts[end + 1])
        self._engine.forward(span, self.outputs)
        return self._engine.loss() if end - start + 1 == len(self.layers) else 0.0

    def _backward(self, start: int, end: int) -> None:
        self._engine.backward(range(self._starts[end], self._starts[start + 1]), ())

    def _span(self, first: str | None, last: str | None) -> range:
        for name in (first, last):
            if name is not None and name not in self.layer_dict:
                raise DefinitionError(f'The net has no layer "{name}".{suggest(str(name), self.layer_dict)}')
        start = 0 if first is None else self._layer_names.index(first)
        end = len(self.layers) - 1 if last is None else self._layer_names.index(last)
        if start > end:
            raise DataError(f'The layer "{first}" comes after "{last}". Exchange start and end.')
        return range(self._starts[start], self._starts[end + 1])

    def _known(self, names: Sequence[str]) -> Sequence[str]:
        for name in names:
            if name not in self.blobs:
                raise DefinitionError(f'The net has no blob "{name}".{suggest(str(name), self.blobs)}')
        return names

    def _write(self, side: str, arrays: Mapping[str, Any], names: Sequence[str]) -> None:
        if arrays and arrays.keys() != set(names):
            raise DataError(f"The {side} of {quoted(arrays)} is given, but the net needs {quoted(names) or 'none'}.")
        for name, array in arrays.items():
            if holds_octrees(array):
                self.blobs[name].values.write(as_array(array, name))
                continue
            target = getattr(self.blobs[name], side)
            try:
                np.copyto(target, array, "unsafe")
                fits = np.shape(array)[:1] == target.shape[:1]
            except ValueError:
                fits = False
            if not fits:
                raise DataError(
                    f'The blob "{name}" has the shape {target.shape}, but was given {np.shape(array)}. Call '
                    f'net.blobs["{name}"].reshape(...) first, or forward_all for another number of samples.'
                )

    def _batch(self, arrays: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """The last batch is filled up with zeros."""
        lengths, size = {len(array) for array in arrays.values()}, self._blobs[0].shape[0]
        if len(lengths) != 1 or 0 in lengths:
            raise DataError(f"Give each input the same number of samples, and at least one, not {sorted(lengths)}.")
        for start in range(0, lengths.pop(), size):
            parts = {name: np.asarray(array[start : start + size]) for name, array in arrays.items()}
            yield {name: np.pad(x, [(0, size - len(x)), *[(0, 0)] * (x.ndim - 1)]) for name, x in parts.items()}


def _starts(specs: Sequence[schema.LayerParameter], nodes: Sequence[Node]) -> list[int]:
    """Where each layer's nodes start, and where the last end. An Input has none, and an octree data layer several."""
    starts, keys = [len(nodes)], [(node.name, node.type) for node in nodes]
    for spec in reversed(specs):
        key = spec.name, spec.type
        starts.append(next((place for place in reversed(range(starts[-1])) if keys[place] == key), starts[-1]))
    return starts[::-1]


def _listed(names: Names) -> list[str]:
    listed = [] if names is None else list(names) if np.iterable(names) else [names]
    if isinstance(names, str) or not all(isinstance(name, str) for name in listed):
        raise DataError(
            f'Further blobs are named in a list, as in ["conv1"], not in a {type(names).__name__}. Arrays are given '
            "by their blobs' names, as in data=array."
        )
    return listed


def _copied(arrays: Arrays) -> Arrays:
    return {name: np.array(array, ndmin=1) for name, array in arrays.items()}


def _joined(batches: Sequence[Arrays], given: Mapping[str, Any]) -> Arrays:
    """Without the rows that were padding."""
    count = len(next(iter(given.values())))
    for name in batches[0]:
        if len({batch[name].shape[1:] for batch in batches}) > 1:
            raise DataError(
                f'The shape of "{name}" changes from batch to batch, as that of detections does, so the batches cannot '
                "be joined. Call forward for each."
            )
    return {name: np.concatenate([batch[name] for batch in batches])[:count] for name in batches[0]}
