"""Layer classes by their Caffe type."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from jcaffe.errors import DefinitionError
from jcaffe.formats.definition import LayerDefinition
from jcaffe.formats.schema import LayerParameter
from jcaffe.layers.base import Layer

L = TypeVar("L", bound=type[Layer])

registered: dict[str, type[Layer]] = {}


def layer(type_name: str) -> Callable[[L], L]:
    """Registers a class as the layer with `type: "<type_name>"`, for every net compiled afterwards."""
    if not isinstance(type_name, str):
        raise DefinitionError('@layer takes the name of the type: write @layer("MyType").')

    def register(cls: L) -> L:
        registered[type_name] = checked(cls)
        return cls

    return register


def checked(cls: L) -> L:
    if not (isinstance(cls, type) and issubclass(cls, Layer)):
        raise DefinitionError(f"{cls!r} is not a layer class. Derive it from jcaffe.Layer or jcaffe.Elementwise.")
    if cls.__hash__ is None:
        raise DefinitionError(f"The layer class {cls.__name__} must be hashable. Use @dataclass(frozen=True).")
    return cls


def type_name(spec: LayerParameter) -> str:
    """The name a layer's class is registered under. A definition never imports code, not even for a Python layer."""
    return spec.python_param.layer if spec.type == "Python" else spec.type


def available(extra: Mapping[str, type[Layer]]) -> dict[str, type[Layer]]:
    return registered | {name: checked(cls) for name, cls in extra.items()}


def check_settings(
    written: Iterable[LayerDefinition], used: Iterable[LayerDefinition], classes: Mapping[str, type[Layer]]
) -> None:
    """A built-in layer that runs must know all its settings. A user's may have its own, but none that is misspelt."""
    for each in used:
        if classes[type_name(each.spec)].__module__.startswith(f"{__package__}."):
            each.check_known()
    for each in written:
        if type_name(each.spec) in classes:
            each.check_spelling()
