"""Layer classes by their Caffe type."""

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
    """Registers a class as the layer with `type: "<type_name>"`, for every net compiled afterwards."""
    if not isinstance(type_name, str):
        raise DefinitionError('@layer takes the name of the type: write @layer("MyType").')

    def register(cls: L) -> L:
        if not is_built_in(checked(cls)):
            plugins.installed()  # first, so that a user's class replaces theirs
        registered[type_name] = cls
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


def available(extra: Mapping[str, type[Layer]] | None = None) -> dict[str, type[Layer]]:
    """Returns every layer class by its type: the built-in ones, the plugins', the registered ones and `extra`."""
    plugins.installed()
    return registered | {name: checked(cls) for name, cls in (extra or {}).items()}


def is_built_in(cls: type[Layer]) -> bool:
    return cls.__module__.startswith(("jcaffe.layers.", "jcaffe.ocnn.", "jcaffe.dnn."))


def suits_python(name: str, cls: type[Layer]) -> bool:
    """Whether a Python layer may run as this class: a user's, or one built in for it, named as no Caffe type is."""
    return name.endswith("Layer") or not is_built_in(cls)


def check_settings(
    written: Iterable[LayerDefinition], used: Iterable[LayerDefinition], classes: Mapping[str, type[Layer]]
) -> None:
    """A built-in layer that runs must know all its settings. A user's may have its own, but none that is misspelt."""
    for each in used:
        name = type_name(each.spec)
        if each.spec.type == "Python" and not suits_python(name, classes[name]):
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
