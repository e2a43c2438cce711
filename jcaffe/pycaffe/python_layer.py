"""Layers written in NumPy against pycaffe's `Layer`, and how a `type: "Python"` layer finds its class."""

import importlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jcaffe import layers
from jcaffe.errors import DefinitionError
from jcaffe.formats.definition import Definition
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape
from jcaffe.layers import MANY, Call, Filler, registry
from jcaffe.pycaffe.blob import Blob, BlobVec, constant


class Layer(layers.Layer):
    """Derive from it and write `setup`, `reshape`, `forward` and `backward`, as for pycaffe.

    Defining the class registers it for `caffe.Net` and the solvers, under its own name. `@jcaffe.layer("Name")`
    registers it for `jcaffe.compile` too.
    """

    bottom_count = top_count = range(MANY)
    type = "Python"

    def __init__(self, param: LayerParameter | None = None) -> None:
        param = param or LayerParameter()
        self.param_str, self.phase = param.python_param.param_str, param.phase
        self.blobs = BlobVec()  # type: ignore[method-assign, assignment]

    def __init_subclass__(cls) -> None:
        Finder.defined[cls.__module__, cls.__name__] = cls

    @classmethod
    def parse_for_compiler(cls, spec: LayerParameter) -> Any:
        """A subclass may have a `parse` of its own, which means something else."""
        return Hosted(cls(spec), tuple(spec.bottom), tuple(spec.top))

    parse = parse_for_compiler

    def setup(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """Runs once. It may read `self.param_str` and `self.phase`, and call `self.blobs.add_blob`."""

    def reshape(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """Runs before each forward pass."""

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:  # type: ignore[override]
        raise DefinitionError(f"The Python layer {self.__class__.__name__} has no forward method.")

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        raise DefinitionError(f"The Python layer {self.__class__.__name__} has no backward method.")


class Finder(layers.Layer):
    """Stands for the class of each Python layer until the layer is known to be in the net."""

    bottom_count = top_count = range(MANY)
    defined: ClassVar[dict[tuple[str, str], type[Layer]]] = {}  # by module and name
    imports: ClassVar[bool] = False  # only a script that is run as Caffe would run it may import what a file names

    @classmethod
    def for_layers(cls, definitions: Iterable[Definition]) -> dict[str, type[layers.Layer]]:
        """The `layers` option for these nets. A Python layer called "Crop" is not the built-in type of that name."""
        specs = (layer.spec for definition in definitions for layer in definition.layers)
        names = {spec.python_param.layer for spec in specs if spec.type == "Python"}
        return {name: cls for name in names if not _is_provided(name)}

    @classmethod
    def parse(cls, spec: LayerParameter) -> Any:
        if spec.type != "Python":
            return registry.registered[spec.type].parse(spec)
        module, name = spec.python_param.module, spec.python_param.layer
        if cls.imports:
            try:
                return _parsed(registry.checked(getattr(importlib.import_module(module), name)), spec)
            except (ModuleNotFoundError, AttributeError, ValueError) as error:
                if ("__main__", name) not in cls.defined:
                    raise DefinitionError(f'cannot get "{name}" from the module "{module}": {error}') from error
        if not (named := _defined(name)):
            raise DefinitionError(
                f'the program has defined no caffe.Layer called "{name}", and a definition never imports code. Import '
                f'"{module}" first, or run the script with: python -m jcaffe.pycaffe SCRIPT'
            )
        return _parsed(cls.defined.get((module, name), named[-1]), spec)


def _is_provided(name: str) -> bool:
    """Whether the registered class should run. One that is built in gives way to the script's own."""
    found = registry.registered.get(name)
    if found is None or (registry.is_built_in(found) and _defined(name)):
        return False
    return registry.suits_python(name, found)


def _defined(name: str) -> list[type[Layer]]:
    return [found for (_, each), found in Finder.defined.items() if each == name]


def _parsed(cls: type[layers.Layer], spec: LayerParameter) -> layers.Layer:
    return cls.parse_for_compiler(spec) if issubclass(cls, Layer) else cls.parse(spec)


@dataclass(frozen=True)
class _Initial(Filler):
    """What `setup` put in a blob."""

    values: Any = field(default=None, compare=False)

    def __call__(self, shape: Shape, key: Array | None = None) -> Array:
        return jnp.asarray(self.values)


class Hosted(layers.Layer):
    """A NumPy layer as the compiler sees it. Inside a compiled program it is a host callback."""

    def __init__(self, instance: Any, bottoms: Sequence[str], tops: Sequence[str]) -> None:
        blobs = {name: Blob(constant(())) for name in (*bottoms, *tops)}
        self.instance, self.bottoms, self.tops = instance, [blobs[b] for b in bottoms], [blobs[t] for t in tops]
        self._declared: dict[str, layers.Blob] | None = None
        self._last: Any = None  # the arguments of the last forward callback

    def blobs(self, *shapes: Shape) -> dict[str, layers.Blob]:
        if self._declared is None:
            self._size(shapes)
            self.instance.setup(self.bottoms, self.tops)
            own = enumerate(self.instance.blobs)
            self._declared = {str(i): layers.Blob(blob.shape, _Initial(values=blob.data.copy())) for i, blob in own}
        return self._declared

    def forward(self, call: Call, *bottoms: Array) -> list[Array]:
        self._size([bottom.shape for bottom in bottoms])
        self.instance.reshape(self.bottoms, self.tops)
        forms = [jax.ShapeDtypeStruct(top.shape, jnp.float32) for top in self.tops]

        @jax.custom_vjp
        def layer(arrays: list[Array]) -> list[Array]:
            return jax.pure_callback(self._forward, forms, arrays, vmap_method="sequential")

        def forward(primals: list[Any]) -> tuple[list[Array], Any]:
            arrays = [primal.value for primal in primals]
            tops = layer(arrays)
            return tops, (arrays, tops, np.array([primal.perturbed for primal in primals]))

        def backward(kept: Any, diffs: list[Any]) -> tuple[list[Array]]:
            diffs = [diff if isinstance(diff, Array) else jnp.zeros(diff.shape, jnp.float32) for diff in diffs]
            like = [jax.ShapeDtypeStruct(array.shape, jnp.float32) for array in kept[0]]
            return (jax.pure_callback(self._backward, like, *kept, diffs, vmap_method="sequential"),)

        layer.defvjp(forward, backward, symbolic_zeros=True)
        return layer([*bottoms, *(call.blobs[name] for name in self._declared or ())])

    def _size(self, shapes: Sequence[Shape]) -> None:
        self._last = None
        for blob, shape in zip(self.bottoms, shapes, strict=True):
            blob.reshape(*shape)

    def _forward(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        self._last = [np.array(array) for array in arrays]
        for blob, array in zip((*self.bottoms, *self.instance.blobs), self._last, strict=True):
            blob.values.write(array)
        self.instance.reshape(self.bottoms, self.tops)
        self.instance.forward(self.bottoms, self.tops)
        return [top.data.copy() for top in self.tops]

    def _backward(self, arrays: Sequence[Any], _tops: Any, flags: Any, diffs: Sequence[Any]) -> list[np.ndarray]:
        """Taking the tops makes it wait for the forward callback, whose results the layer may have kept."""
        if self._last is None or not all(map(np.array_equal, arrays, self._last)):
            self._forward(arrays)
        blobs = (*self.bottoms, *self.instance.blobs)
        for blob in blobs:
            blob.clear_diff()
        for top, diff in zip(self.tops, diffs, strict=True):
            top.diff = np.asarray(diff)
        self.instance.backward(self.tops, np.asarray(flags).tolist()[: len(self.bottoms)], self.bottoms)
        return [blob.diff.copy() for blob in blobs]
