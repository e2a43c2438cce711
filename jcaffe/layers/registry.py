"""Keeps the registry of layer classes, by their Caffe type."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from jcaffe import plugins
from jcaffe.errors import DefinitionError, advice
from jcaffe.formats.definition import LayerDefinition
from jcaffe.formats.schema import LayerParameter
from jcaffe.layers.base import Layer

L = TypeVar("L", bound=type[Layer])

registered: dict[str, type[Layer]] = {}


def layer(type_name: str) -> Callable[[L], L]:
    """Returns a class decorator that registers a layer type, as in `@jcaffe.layer("Gain")`.

    Every net that is compiled later can use the type, and the class replaces any other of that name. To add a type to
    one net alone, pass `layers=` to `compile` instead.

    Args:
        type_name: the name that a definition gives as the layer's `type`.

    Raises:
        DefinitionError: the class does not derive from `Layer`, or is not hashable.
    """
    if not isinstance(type_name, str):
        raise DefinitionError('@layer takes the name of the type: write @layer("MyType").')

    def register(cls: L) -> L:
        if not is_built_in(checked(cls)):
            plugins.installed()  # first, so that a user's class replaces theirs
        registered[type_name] = cls
        return cls

    return register


def checked(cls: L) -> L:
    """Returns `cls`. Raises `DefinitionError` unless it is a hashable subclass of `Layer`."""
    if not (isinstance(cls, type) and issubclass(cls, Layer)):
        raise DefinitionError(f"{cls!r} is not a layer class. Derive it from jcaffe.Layer or jcaffe.Elementwise.")
    if cls.__hash__ is None:
        raise DefinitionError(f"The layer class {cls.__name__} must be hashable. Use @dataclass(frozen=True).")
    return cls


def type_name(spec: LayerParameter) -> str:
    """Returns the name under which a layer's class is registered. No code is imported, not even for a Python layer."""
    return spec.python_param.layer if spec.type == "Python" else spec.type


def available(extra: Mapping[str, type[Layer]] | None = None) -> dict[str, type[Layer]]:
    """Returns every layer class by its type: the built-in ones, the plugins', the registered ones and `extra`."""
    plugins.installed()
    return registered | {name: checked(cls) for name, cls in (extra or {}).items()}


def is_built_in(cls: type[Layer]) -> bool:
    """Tells whether a layer class is one of jcaffe's own."""
    return cls.__module__.startswith(("jcaffe.layers.", "jcaffe.ocnn.", "jcaffe.dnn."))


def can_replace_python_layer(name: str, cls: type[Layer]) -> bool:
    """Tells whether a `type: "Python"` layer may run as this class.

    A user's class may. A built-in one may only under a name that ends in "Layer", as no Caffe type does.
    """
    return name.endswith("Layer") or not is_built_in(cls)


def check_settings(
    written: Iterable[LayerDefinition], used: Iterable[LayerDefinition], classes: Mapping[str, type[Layer]]
) -> None:
    """Raises `DefinitionError` for a setting that would be silently ignored.

    `written` is all the layers of a definition, and `used` those that run. A built-in layer that runs must know all its
    settings. A user's layer may have settings of its own, but none that looks misspelt.
    """
    for each in used:
        name = type_name(each.spec)
        if each.spec.type == "Python" and not can_replace_python_layer(name, classes[name]):
            raise DefinitionError(
                f'{each}: Not supported: the Python layer "{name}", which need not do what the built-in type of that '
                "name does. Run the net through pycaffe, which calls Python layers: python -m jcaffe.pycaffe SCRIPT."
                + advice(python=f' Or import the class and pass layers={{"{name}": cls}}.')
            )
        if is_built_in(classes[name]):
            each.check_known()
    for each in written:
        if type_name(each.spec) in classes:
            each.check_spelling()
