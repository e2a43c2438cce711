"""Keeps the blobs that a net's layers own in sync with the `Model` that computes with them."""

import functools
from collections.abc import Mapping
from dataclasses import replace

import jax
import jax.numpy as jnp

from jcaffe.compiler import weights as stored_weights
from jcaffe.errors import WeightsError
from jcaffe.formats.files import StrPath
from jcaffe.formats.weights import Weights
from jcaffe.graph import Graph, Node, Role, Slot
from jcaffe.interop.weights import HostWeights
from jcaffe.pycaffe.blob import Blob, BlobVec
from jcaffe.pycaffe.python_layer import HostLayer
from jcaffe.runtime import Flat, Model, ParameterPath, merged


class Parameters:
    """A net's weights, as mutable blobs.

    `blobs` holds each blob once, by its parameter path. `of_layers` holds them as each layer sees them.
    """

    def __init__(self, model: Model) -> None:
        self._net, self.weights = model.net, HostWeights(model)
        self.blobs = {path: Blob(mirror.read()) for path, mirror in self.weights.mirrors.items()}
        self.of_layers: dict[Node, BlobVec] = {}
        for node in model.net.graph:
            is_host_layer = isinstance(node.layer, HostLayer)
            own = node.layer.instance.blobs if is_host_layer else BlobVec(self.blobs[_path(s)] for s in node.stored)
            for blob, slot in zip(own, node.stored, strict=True):
                if is_host_layer and slot.owned:  # the layer may have kept the blob that its `setup` made
                    blob.values.write(self.blobs[_path(slot)].values.read())
                    self.blobs[_path(slot)] = blob
            own.on_assign = functools.partial(self._assign, node)
            self.of_layers[node] = own
        self._use(self.blobs)

    def model(self) -> Model:
        """Returns the model as the weights are now."""
        return self.weights.model()

    def check_shapes(self) -> None:
        """Raises `WeightsError` if a script has reshaped some weights, to explain why a pass has failed."""
        for node in self.of_layers:
            for index, slot in enumerate(node.stored):
                if slot.owned and (shape := self.blobs[_path(slot)].shape) != slot.shape:
                    raise WeightsError(
                        f"{node}: its blob {index} now has the shape {shape}, but the definition needs {slot.shape}. "
                        "To run it, call net.save, and load that file with a definition that is edited to match."
                    ) from None

    def add_to_diffs(self, gradients: Flat) -> None:
        """Adds gradients to the diffs, on the device. Two paths may share a blob, so each is added in turn."""
        for path, gradient in gradients.items():
            held = self.blobs[path].gradient()
            self.blobs[path].gradients.write(gradient if held is None else jnp.add(held, gradient))

    def copy_from(self, stored: Weights, path: StrPath) -> bool:
        """Takes a file's arrays for the layers that it has too. Returns whether there were any."""
        graph, blobs = self._as_edited()
        found = stored_weights.matched(graph, stored, path)
        for key, array in found.items():
            blobs[key].values.write(jax.device_put(array.reshape(blobs[key].shape), may_alias=False))
        return bool(found)

    def save(self, path: StrPath) -> None:
        """Writes the blobs to a weights file, with any edits to their shapes or their number."""
        graph, blobs = self._as_edited()
        arrays = merged({}, {key: blob.values.read() for key, blob in blobs.items()})
        replace(self._net, graph=graph).save_weights(path, arrays, arrays)

    def share_with(self, other: "Parameters") -> None:
        """Gives each layer that `other` has too the data of that one's blobs. The diffs stay apart."""
        shared: dict[ParameterPath, Blob] = {}
        for node, source in stored_weights.counterparts(other._net.graph, self._net.graph).items():
            own, theirs = self.of_layers[node], other.of_layers[source]
            stored_weights.check_shareable(node, *([blob.shape for blob in blobs] for blobs in (own, theirs)))
            shared |= {_path(slot): blob for slot, blob in zip(node.stored, theirs, strict=False)}
        for path, blob in shared.items():
            self.blobs[path].values = blob.values.storage
        self._use({path: self.blobs[path] for path in shared})

    def _assign(self, node: Node, index: int, blob: Blob) -> None:
        if index < len(node.stored):
            self._use({_path(node.stored[index]): blob})

    def _use(self, blobs: Mapping[ParameterPath, Blob]) -> None:
        """Gives these blobs to the model, and to each layer that has them."""
        self.blobs |= blobs
        for path, blob in blobs.items():
            self.weights.attach(path, blob.values.storage)
        for node, own in self.of_layers.items():
            for index, slot in enumerate(node.stored):
                if given := blobs.get(_path(slot)):
                    own.put(index, given if slot.owned or given.shape == slot.shape else given.reshaped(slot.shape))

    def _as_edited(self) -> tuple[Graph, dict[ParameterPath, Blob]]:
        """Returns the blobs as a script has reshaped, added or removed them, and a graph whose slots fit them."""
        nodes, blobs = [], dict(self.blobs)
        for node, own in self.of_layers.items():
            stored = [(name, slot) for name, slot in node.slots.items() if slot.role is not Role.CARRY]
            added = (Slot(node.weights_name, str(index), (), Role.LEARNED) for index in range(len(stored), len(own)))
            slots = {}
            for (name, slot), blob in zip([*stored, *((slot.name, slot) for slot in added)], own, strict=False):
                slots[name] = replace(slot, shape=blob.shape)
                if slot.owned:
                    blobs[_path(slot)] = blob
            nodes.append(replace(node, slots=slots))
        return replace(self._net.graph, nodes=tuple(nodes)), blobs


def _path(slot: Slot) -> ParameterPath:
    return slot.owner, slot.name
