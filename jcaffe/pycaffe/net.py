"""Defines pycaffe's `Net`, with mutable blobs and `forward` and `backward` methods."""

import functools
import logging
import os
import shutil
import tempfile
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from jcaffe import plugins
from jcaffe.compiler import as_blob
from jcaffe.compiler import weights as stored_weights
from jcaffe.errors import DataError, DefinitionError, WeightsError, quoted, suggest
from jcaffe.formats import files, schema
from jcaffe.formats.definition import Source, read_definition
from jcaffe.formats.dialects import disambiguate
from jcaffe.formats.files import StrPath
from jcaffe.formats.weights import read_weights
from jcaffe.graph.ir import AUTOMATIC
from jcaffe.pycaffe import runtime
from jcaffe.pycaffe.blob import BlobVec
from jcaffe.pycaffe.engine import Engine, Hook
from jcaffe.pycaffe.python_layer import Finder, HostLayer
from jcaffe.pycaffe.splits import Entry
from jcaffe.runtime import Model
from jcaffe.training.net_config import NetConfig

log = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]
Names = Iterable[str] | None


@dataclass(eq=False)
class BuiltIn:
    """A built-in layer as `net.layers` lists it. A Python layer is listed as the user's own object."""

    type: str
    blobs: BlobVec

    def setup(self, bottom: Any, top: Any) -> None:
        raise DefinitionError(f"Not supported: setup of a built-in layer ({self.type}). Build another caffe.Net.")

    def reshape(self, bottom: Any, top: Any) -> None:
        raise DefinitionError(f"Not supported: reshape of a built-in layer ({self.type}). Call net.reshape().")


class Net:
    """A net with pycaffe's interface.

    Build it as `Net(file, phase, level=0, stages=None, weights=None)`, or in the older form `Net(file, weights,
    phase)`. Layers that the weights lack start from their fillers. `options` are those of `jcaffe.compile`.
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
            definition = disambiguate(definition, weights, read)
        options["layers"] = Finder.for_layers([definition], options.get("layers"))
        config = NetConfig(definition, schema.NetState(phase=phase))
        with runtime.on_device(runtime.chosen_device()):
            net = config.build(level=level or 0, stages=stages or (), **options)
            key = jax.random.key(runtime.new_seed())
            if isinstance(weights, str | os.PathLike):
                self._attach_model(Model(net, *stored_weights.load(net.graph, [weights], key, (), read)))
            else:
                self._attach_model(
                    Model(net, *(net.init(key) if weights is None else net.load_weights(weights, key=key)))
                )

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """Wraps a `jcaffe.Model` in pycaffe's interface. Later edits to the net leave the model as it is."""
        net = cls.__new__(cls)
        net._attach_model(model)
        return net

    def to_model(self) -> Model:
        """Returns the net as a `jcaffe.Model`, with the weights that it has now."""
        with self._engine.on_device():
            model = self._engine.parameters.model()
        params, state = jax.tree.map(lambda array: array, (model.params, model.state))  # dicts of the caller's own
        return replace(model, params=params, state=state)

    def _attach_model(self, model: Model) -> None:
        """Builds the engine and all of pycaffe's attributes for this model."""
        self._engine = engine = Engine(model)
        entries, graph = engine.entries, engine.graph
        self.name = graph.name
        self.layers = [self._layer(entry) for entry in entries]
        self._layer_names = [entry.name for entry in entries]
        self.layer_dict = OrderedDict(zip(self._layer_names, self.layers, strict=True))
        self.params = OrderedDict(
            (name, layer.blobs) for name, layer in zip(self._layer_names, self.layers, strict=True) if layer.blobs
        )
        self.top_names = OrderedDict((entry.name, list(entry.tops)) for entry in entries)
        self.bottom_names = OrderedDict((entry.name, list(entry.bottoms)) for entry in entries)

        names = [top for entry in entries for top in entry.tops] + engine.sources.unfed
        self.blobs = OrderedDict((name, engine.blobs[name]) for name in names)
        self._blob_names, self._blobs = list(self.blobs), list(self.blobs.values())
        self.inputs = [top for entry in entries if entry.type == "Input" for top in entry.tops] + engine.sources.unfed
        # A Split's first top takes over the loss weight of a blob that a layer reads too, and is an output.
        moved = {each.tops[0]: each.split for each in entries if each.split and None in each.readers.values()}
        weights = {edge.name: edge.loss_weight * (edge not in moved.values()) for edge in graph.edges}
        weights |= {name: edge.loss_weight for name, edge in moved.items()}
        self.blob_loss_weights = OrderedDict((name, weights.get(name, 0.0)) for name in self.blobs)
        self._blob_loss_weights = list(self.blob_loss_weights.values())
        self.outputs = sorted([*(edge.name for edge in graph.outputs if edge.name in self.blobs), *moved])
        self._inputs, self._outputs = self._blob_ids(self.inputs), self._blob_ids(self.outputs)

    def _layer(self, entry: Entry) -> Any:
        if not entry.nodes:
            return BuiltIn(entry.type, BlobVec())
        if isinstance(layer := entry.nodes[0].layer, HostLayer):
            return layer.instance
        return BuiltIn(entry.type, self._engine.parameters.of_layers[entry.nodes[0]])

    def forward(self, blobs: Names = None, start: str | None = None, end: str | None = None, **inputs: Any) -> Arrays:
        """Runs the layers from `start` to `end`, both included, and returns blobs' data by name.

        The result holds the net's outputs, or the tops of `end`, and any further `blobs`. `inputs` are written to the
        input blobs first: give all of them or none.

        Raises:
            DefinitionError: a layer or blob of that name does not exist.
            DataError: an input is missing, or does not have its blob's shape.
        """
        span = self._span(start, end)
        names = self._known([*(self.outputs if end is None else self.top_names[end]), *_listed(blobs)])
        self._write("data", inputs, self.inputs)
        self._engine.forward(span, names)
        return {name: self.blobs[name].data for name in names}

    def backward(self, diffs: Names = None, start: str | None = None, end: str | None = None, **given: Any) -> Arrays:
        """Runs backward from the layer `start` to the layer `end`, and returns blobs' diffs by name.

        The result holds the diffs of the inputs, or of the bottoms of `end`, and any further `diffs`. `given` holds the
        diffs of all the outputs, or of none. The diffs of `params` accumulate until `clear_param_diffs`. It raises as
        `forward` does.
        """
        span = self._span(end, start)
        names = self._known([*(self.inputs if end is None else self.bottom_names[end]), *_listed(diffs)])
        self._write("diff", given, self.outputs)
        self._engine.backward(span, names)
        return {name: self.blobs[name].diff for name in names}

    def forward_all(self, blobs: Names = None, **inputs: Any) -> Arrays:
        """Runs `forward` over any number of samples, in batches of the net's size, and joins the results."""
        return _joined([_copied(self.forward(blobs, **batch)) for batch in self._batch(inputs)], inputs)

    def forward_backward_all(self, blobs: Names = None, diffs: Names = None, **arrays: Any) -> tuple[Arrays, Arrays]:
        """Runs `forward` and `backward` over any number of samples, and returns the joined results of each.

        `arrays` holds the inputs and the diffs of the outputs.
        """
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
        """Sets the diffs of all the weights to zero."""
        for blob in self._engine.parameters.blobs.values():
            blob.clear_diff()

    def set_input_arrays(self, data: Any, labels: Any) -> None:
        """Gives the MemoryData layer its samples. Each forward pass takes the next batch of them."""
        self._engine.sources.set_arrays(data, labels)

    _set_input_arrays = set_input_arrays

    def before_forward(self, hook: Hook) -> None:
        """Calls `hook` with each layer's number before the layer runs. A net with hooks runs one layer at a time."""
        self._add_hook("before_forward", hook)

    def after_forward(self, hook: Hook) -> None:
        """Calls `hook` with each layer's number after the layer has run forward."""
        self._add_hook("after_forward", hook)

    def before_backward(self, hook: Hook) -> None:
        """Calls `hook` with each layer's number before the layer runs backward."""
        self._add_hook("before_backward", hook)

    def after_backward(self, hook: Hook) -> None:
        """Calls `hook` with each layer's number after the layer has run backward."""
        self._add_hook("after_backward", hook)

    def copy_from(self, path: StrPath) -> None:
        """Takes the weights of the layers that the file and the net both have. The others stay as they are."""
        stored = read_weights(path)
        with self._engine.on_device():
            if not self._engine.parameters.copy_from(stored, path):
                log.warning("Nothing is copied from %s: the net has none of its layers %s.", path, quoted(stored))

    load_hdf5 = copy_from

    def share_with(self, other: "Net") -> None:
        """Makes each layer that `other` has too share that net's weights, from now on."""
        self._engine.parameters.share_with(other._engine.parameters)

    def save(self, path: StrPath) -> None:
        """Writes each layer's blobs as they are now, even if they have been reshaped for another definition."""
        self._engine.parameters.save(path)

    def save_hdf5(self, path: StrPath) -> None:
        """Writes the weights as HDF5, whatever the file's extension."""
        with files.replacing(path, WeightsError) as draft, tempfile.TemporaryDirectory() as folder:
            self.save(Path(folder, "weights.h5"))
            shutil.copyfile(Path(folder, "weights.h5"), draft)

    def _forward(self, start: int, end: int) -> float:
        """Runs the layers with these numbers and those between, and returns their loss."""
        span = self._numbered(start, end)
        self._engine.forward(span, [*self.outputs, AUTOMATIC])
        return self._engine.loss(span)

    def _backward(self, start: int, end: int) -> None:
        self._engine.backward(self._numbered(end, start), ())

    def _top_ids(self, layer: int) -> list[int]:
        return self._blob_ids(self._engine.entries[layer].tops)

    def _bottom_ids(self, layer: int) -> list[int]:
        return self._blob_ids(self._engine.entries[layer].bottoms)

    def _blob_ids(self, names: Iterable[str]) -> list[int]:
        return [self._blob_names.index(name) for name in names]

    def _add_hook(self, when: str, hook: Hook) -> None:
        if not callable(hook):
            raise DefinitionError(f"{when} takes a function of a layer's number, not a {type(hook).__name__}.")
        self._engine.hooks.setdefault(when, []).append(hook)

    def _numbered(self, first: int, last: int) -> range:
        if first < 0 or last >= len(self.layers):
            raise DataError(f"The layers' numbers go from 0 to {len(self.layers) - 1}, not from {first} to {last}.")
        return range(first, last + 1)

    def _span(self, first: str | None, last: str | None) -> range:
        for name in (first, last):
            if name is not None and name not in self.layer_dict:
                raise DefinitionError(f'The net has no layer "{name}".{suggest(str(name), self.layer_dict)}')
        start = 0 if first is None else self._layer_names.index(first)
        end = len(self.layers) - 1 if last is None else self._layer_names.index(last)
        if start > end:
            raise DataError(f'The layer "{first}" comes after "{last}". Exchange start and end.')
        return range(start, end + 1)

    def _known(self, names: Sequence[str]) -> Sequence[str]:
        for name in names:
            if name not in self.blobs:
                raise DefinitionError(f'The net has no blob "{name}".{suggest(str(name), self.blobs)}')
        return names

    def _write(self, side: str, arrays: Mapping[str, Any], names: Sequence[str]) -> None:
        if arrays and arrays.keys() != set(names):
            raise DataError(f"The {side} of {quoted(arrays)} is given, but the net needs {quoted(names) or 'none'}.")
        for name, array in arrays.items():
            if plugins.owner(array):
                self.blobs[name].values.write(as_blob(array, name))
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
        """Yields the arrays in batches of the net's size. The last batch is padded with zeros."""
        lengths, size = {len(array) for array in arrays.values()}, self._blobs[0].shape[0]
        if len(lengths) != 1 or 0 in lengths:
            raise DataError(f"Give each input the same number of samples, and at least one, not {sorted(lengths)}.")
        for start in range(0, lengths.pop(), size):
            parts = {name: np.asarray(array[start : start + size]) for name, array in arrays.items()}
            yield {name: np.pad(x, [(0, size - len(x)), *[(0, 0)] * (x.ndim - 1)]) for name, x in parts.items()}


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
    """Concatenates the batches' results, and drops the rows that were padding."""
    count = len(next(iter(given.values())))
    for name in batches[0]:
        if len({batch[name].shape[1:] for batch in batches}) > 1:
            raise DataError(
                f'The shape of "{name}" changes from batch to batch, as that of detections does, so the batches cannot '
                "be joined. Call forward for each."
            )
    return {name: np.concatenate([batch[name] for batch in batches])[:count] for name in batches[0]}
