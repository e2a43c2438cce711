"""Runs layers that are written in NumPy against pycaffe's `Layer`, and finds the class of a `type: "Python"` layer."""

import enum
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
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
from jcaffe.padded import Padded
from jcaffe.pycaffe.blob import Blob, BlobVec
from jcaffe.pycaffe.storage import constant

Classes = Mapping[str, type[layers.Layer]]


class _NamedPhase(enum.IntEnum):
    """A phase whose `str` is its name, and not its number as in Caffe 1.0."""

    TRAIN = 0
    TEST = 1

    def __str__(self) -> str:
        return self.name


class Layer(layers.Layer):
    """The base class of Python layers. Override `setup`, `reshape`, `forward` and `backward`, as for pycaffe.

    Defining the class registers it for `caffe.Net` and the solvers, under its own name. `@jcaffe.layer("Name")`
    registers it for `jcaffe.compile` too.
    """

    bottom_count = top_count = range(MANY)
    type = "Python"

    def __init__(self, param: LayerParameter | None = None) -> None:
        param = param or LayerParameter()
        self.param_str, self.phase = param.python_param.param_str, param.phase
        self._param_str = self.param_str
        self.blobs = BlobVec()  # type: ignore[method-assign, assignment]

    @property
    def param_str_(self) -> str:
        """`param_str`, under its name in py-faster-rcnn's Caffe. A layer that reads it gets that fork's `phase` too."""
        self.phase = _NamedPhase(self.phase)  # type: ignore[assignment]
        return self._param_str

    @param_str_.setter
    def param_str_(self, value: str) -> None:
        self._param_str = value

    def __init_subclass__(cls) -> None:
        Finder.defined[cls.__module__, cls.__name__] = cls

    @classmethod
    def parse_for_compiler(cls, spec: LayerParameter) -> Any:
        """Wraps the layer for the compiler. It has this name because a subclass may define an unrelated `parse`."""
        return HostLayer(cls, spec)

    parse = parse_for_compiler

    def setup(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """Sets the layer up, once. It may read `self.param_str` and `self.phase`, and call `self.blobs.add_blob`."""

    def reshape(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """Sets the tops' shapes. It is called before each forward pass."""

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:  # type: ignore[override]
        """Writes the tops' `data`, given the bottoms'."""
        raise DefinitionError(f"The Python layer {self.__class__.__name__} has no forward method.")

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        """Writes the `diff` of each bottom whose `propagate_down` is true, given the tops' diffs."""
        raise DefinitionError(f"The Python layer {self.__class__.__name__} has no backward method.")


class Finder(layers.Layer):
    """A placeholder for a Python layer's class, which looks the class up once the layer is known to be in the net."""

    bottom_count = top_count = range(MANY)
    defined: ClassVar[dict[tuple[str, str], type[Layer]]] = {}  # by module and name
    imports: ClassVar[bool] = False  # only a script that is run as Caffe would run it may import what a file names

    @classmethod
    def for_layers(cls, definitions: Iterable[Definition], given: Classes | None = None) -> Classes:
        """Returns the `layers` option of `compile` for these nets, with the classes that are `given`.

        A Python layer called "Crop" is not taken for the built-in type of that name.
        """
        specs = (layer.spec for definition in definitions for layer in definition.layers)
        params = [spec.python_param for spec in specs if spec.type == "Python"]
        found = {param.layer: cls for param in params if not _is_provided(param.module, param.layer)}
        return found | {name: _for_caffe_net(each) for name, each in (given or {}).items()}

    @classmethod
    def parse(cls, spec: LayerParameter) -> Any:
        module, name = spec.python_param.module, spec.python_param.layer
        if spec.type != "Python" or _is_provided(module, name):
            found = registry.available()[registry.type_name(spec)]
        else:
            found = cls._users_class(module, name)
        return _for_caffe_net(found).parse(spec)

    @classmethod
    def _users_class(cls, module: str, name: str) -> type[layers.Layer]:
        """Returns the class in the module that the definition names or, if there is no such module, the script's."""
        exists = _exists(module)
        if exists and cls.imports:
            try:
                importlib.import_module(module)
            except ImportError as error:
                raise DefinitionError(f'the module "{module}" of its class cannot be imported: {error}') from error
        if found := getattr(sys.modules.get(module), name, None) or cls.defined.get((module, name)):
            return registry.checked(found)
        if (named := _defined(name)) and (not exists or module in sys.modules):
            return named[-1]
        if module in sys.modules:
            raise DefinitionError(f'the module "{module}" has no class "{name}".')
        if cls.imports:
            raise DefinitionError(f'there is no module "{module}" with its class. Add that folder to PYTHONPATH.')
        raise DefinitionError(
            f'its class "{name}" has not been imported, and a definition never imports code. Import "{module}" first, '
            "or run the script with: python -m jcaffe.pycaffe SCRIPT"
        )


def _for_caffe_net(cls: type[layers.Layer]) -> type[layers.Layer]:
    """Returns a class to compile in place of a `caffe.Layer`, which may follow padded tops. Others stay as they are."""
    own: Any = registry.checked(cls)
    if not issubclass(own, Layer):
        return own

    class Given(Finder):
        @classmethod
        def parse(_, spec: LayerParameter) -> Any:
            return _CaffeNetLayer(own, spec)

    return Given


def _is_provided(module: str, name: str) -> bool:
    """Tells whether the registered class should run. A built-in one gives way to the user's own, imported or not."""
    found = registry.available().get(name)
    if found is None or issubclass(found, Layer):
        return False
    if registry.is_built_in(found) and (_defined(name) or _exists(module)):
        return False
    return registry.can_replace_python_layer(name, found)


def _defined(name: str) -> list[type[Layer]]:
    named = [found for (_, each), found in Finder.defined.items() if each == name]
    registered = registry.available().get(name, Finder)
    return [*named, registered] if issubclass(registered, Layer) else named


def _exists(module: str) -> bool:
    """Tells whether Python could import the module.

    Unlike `find_spec` on the whole name, this runs no package's code.
    """
    package, _, last = module.rpartition(".")
    if module in sys.modules or not last:
        return bool(last)
    if not package:
        return importlib.util.find_spec(module) is not None
    first, *others = module.split(".")
    if first in sys.modules:
        folders = list(getattr(sys.modules[first], "__path__", ()))
    else:
        spec = importlib.util.find_spec(first) if first else None
        folders = list((spec and spec.submodule_search_locations) or ())
    inner = [os.path.join(folder, *others[:-1]) for folder in folders]
    return importlib.machinery.PathFinder.find_spec(last, inner) is not None


@dataclass(frozen=True)
class _SetupFiller(Filler):
    """A filler that returns the values that the layer's `setup` put in a blob."""

    values: Any = field(default=None, compare=False)

    def __call__(self, shape: Shape, key: Array | None = None) -> Array:
        return jnp.asarray(self.values)


class HostLayer(layers.Layer):
    """A NumPy layer as the compiler sees it. Inside a compiled program it is a host callback."""

    def __init__(self, cls: type[Layer], spec: LayerParameter) -> None:
        self.instance: Any = cls(spec)
        blobs = {name: Blob(constant(())) for name in (*spec.bottom, *spec.top)}
        self.bottoms, self.tops = [blobs[name] for name in spec.bottom], [blobs[name] for name in spec.top]
        self._declared: dict[str, layers.Blob] | None = None
        self._last: Any = None  # the arguments of the last forward callback

    def blobs(self, *shapes: Shape) -> dict[str, layers.Blob]:
        if self._declared is None:
            self._size(shapes)
            self.instance.setup(self.bottoms, self.tops)
            own = enumerate(self.instance.blobs)
            self._declared = {str(i): layers.Blob(blob.shape, _SetupFiller(values=blob.data.copy())) for i, blob in own}
        return self._declared

    def forward(self, call: Call, *bottoms: Array) -> list[Array]:
        with jax.ensure_compile_time_eval():  # the blobs outlive the trace
            self._size([bottom.shape for bottom in bottoms])
            self.instance.reshape(self.bottoms, self.tops)
        top_specs = [jax.ShapeDtypeStruct(top.shape, jnp.float32) for top in self.tops]

        @jax.custom_vjp
        def layer(arrays: list[Array]) -> list[Array]:
            return jax.pure_callback(self._forward, top_specs, arrays, vmap_method="sequential")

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
        """Runs the layer's `backward` on the host.

        It takes the tops only so that it waits for the forward callback, whose results the layer may have kept.
        """
        if self._last is None or not all(map(np.array_equal, arrays, self._last)):
            self._forward(arrays)
        blobs = (*self.bottoms, *self.instance.blobs)
        for blob in blobs:
            blob.clear_diff()
        for top, diff in zip(self.tops, diffs, strict=True):
            top.diff = np.asarray(diff)
        self.instance.backward(self.tops, np.asarray(flags).tolist()[: len(self.bottoms)], self.bottoms)
        return [blob.diff.copy() for blob in blobs]


class _CaffeNetLayer(HostLayer):
    """A Python layer in a `caffe.Net`. Its bottoms may be padded, because the net runs it on their real entries."""

    takes_padded = True

    def forward(self, call: Call, *bottoms: Any) -> list[Array]:
        """Runs as a host callback.

        A `caffe.Net` only traces this for the tops' shapes, but its `to_model()` runs it.
        """
        for bottom in bottoms:
            if isinstance(bottom, Padded):
                message = "the length of a bottom depends on the data, so this Python layer runs only in a caffe.Net."
                call.expect(bottom.count, bottom.data.shape[bottom.axis], message)
        return super().forward(call, *(bottom.data if isinstance(bottom, Padded) else bottom for bottom in bottoms))
