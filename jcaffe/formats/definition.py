"""Reads a net's definition from a prototxt, a caffemodel or a message, upgrades it, and keeps its line numbers."""

import bisect
import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

from google.protobuf.message import DecodeError, Message

from jcaffe import limits
from jcaffe.errors import DefinitionError, advice, located
from jcaffe.formats import escapes, files, hdf5, text, unknown, upgrade, weights
from jcaffe.formats.schema import LayerParameter, NetParameter, UnknownSetting, V1LayerParameter

_TEXT = "<text>"
_PATH_FIELDS = ("source", "mean_file", "root_folder", "name_size_file")


class Buildable(Protocol):
    """An object that converts to a `NetParameter`: jcaffe's or pycaffe's `NetSpec`, or one of its tops."""

    def to_proto(self) -> Message: ...


LayerLines = tuple[int | None, tuple[int, ...]]
"""The line number of a layer, and the line numbers of its unknown settings."""


@dataclass(frozen=True)
class LayerDefinition:
    """One layer's settings, with the file and line that they come from. `str` gives the prefix for its errors."""

    spec: LayerParameter
    origin: str
    line: int | None = None
    unknown_lines: tuple[int, ...] = ()  # of each setting in `spec.unknown`

    def __str__(self) -> str:
        return self._at(self.line)

    def check_known(self) -> None:
        """Raises `DefinitionError` if the layer has any setting that the schema lacks."""
        self._refuse(self.spec.unknown)

    def check_spelling(self) -> None:
        """Raises `DefinitionError` if an unknown setting looks like a misspelling of a known one.

        Unknown `*_param` blocks pass, because all such names resemble each other.
        """
        self._refuse(s for s in self.spec.unknown if not s.path[-1].endswith("_param") and unknown.hint(s))

    def _refuse(self, settings: Iterable[UnknownSetting]) -> None:
        for setting in settings:
            line = dict(enumerate(self.unknown_lines)).get(list(self.spec.unknown).index(setting), self.line)
            *around, name = setting.path
            where = f" in {around[-1]}" if around else ""
            raise DefinitionError(f'{self._at(line)}: there is no setting "{name}"{where}.{unknown.hint(setting)}')

    def _at(self, line: int | None) -> str:
        where = f"{self.origin}:{line}" if line else self.origin
        return f'{where}: layer "{self.spec.name}" ({self.spec.type})'


@dataclass(frozen=True)
class Definition:
    """A net's definition in the current form. Two are equal if their contents are, whatever files they come from."""

    serialized: bytes
    origin: str = field(compare=False)
    folder: Path | None = field(default=None, compare=False)
    line_numbers: tuple[LayerLines, ...] = field(default=(), compare=False)
    has_weights: bool = field(default=False, compare=False)

    @property
    def net(self) -> NetParameter:
        """Returns a fresh copy of the `NetParameter`."""
        return NetParameter.FromString(self.serialized)

    @cached_property
    def layers(self) -> tuple[LayerDefinition, ...]:
        """Returns the layers of every phase, in file order."""
        specs = zip(self.net.layer, self.line_numbers, strict=True)
        return tuple(LayerDefinition(spec, self.origin, *note) for spec, note in specs)

    def resolve_paths(self, spec: LayerParameter) -> LayerParameter:
        """Returns a copy of `spec` whose relative paths are resolved, also to files that lie beside the definition."""
        found = LayerParameter.FromString(spec.SerializeToString())
        for _, block in found.ListFields():
            for setting, value in block.ListFields() if isinstance(block, Message) else ():
                if setting.name in _PATH_FIELDS:
                    setattr(block, setting.name, files.find(value, self.folder))
        return found


Source = files.StrPath | Message | Buildable | Definition

# A message cannot hold line numbers, so one that is compiled later takes those of an equal definition in this cache.
_recently_parsed: deque[Definition] = deque(maxlen=16)


def parse_net(prototxt: str) -> NetParameter:
    """Parses the text of a prototxt, in the V0, V1 or current form, into a `NetParameter` of the current form.

    Raises `DefinitionError` for a syntax error or a misspelt setting.
    """
    if not isinstance(prototxt, str):
        raise DefinitionError(f"parse_net takes text, not a {type(prototxt).__name__}. For a file, use jcaffe.compile.")
    definition = _from_text(prototxt.removeprefix("\ufeff"), _TEXT)
    for layer in definition.layers:
        layer.check_spelling()
    _recently_parsed.appendleft(definition)
    return definition.net


def read_definition(source: Source, folder: Path | None = None) -> Definition:
    """Returns the definition in a prototxt or caffemodel file, a `NetParameter` or a `NetSpec`.

    For the last two, `folder` is where relative paths are also looked for. Raises `DefinitionError` if the source
    cannot be read, or has no layers and no inputs.
    """
    if isinstance(source, Definition):
        return source
    if hasattr(source, "to_proto"):
        source = source.to_proto()
    if isinstance(source, Message) and source.DESCRIPTOR.name == "NetParameter":
        definition = _from_message(source, folder)
    elif isinstance(source, str) and ("\n" in source or re.search(r"layers?\s*{", source)):
        remedy = advice(python="Pass jcaffe.parse_net(text).", otherwise="Write it to a file, and give its path.")
        raise DefinitionError(f"This is the text of a definition, not a path. {remedy}")
    elif isinstance(source, str) or hasattr(source, "__fspath__"):
        definition = _from_file(Path(source))
    else:
        raise DefinitionError(f"A definition is a path, a NetParameter or a NetSpec, not a {type(source).__name__}.")
    if not definition.line_numbers:
        raise DefinitionError(f"{definition.origin}: the net has no layers and no inputs.")
    return definition


def _from_message(message: Message, folder: Path | None) -> Definition:
    if isinstance(message, NetParameter):
        definition = _upgraded(message, "<net>", folder)
    else:  # another caffe_pb2 may number its fields differently, but it names them alike
        definition = _from_text(str(message), "<net>", folder)
    return next((parsed for parsed in _recently_parsed if parsed == definition and folder is None), definition)


def _from_file(path: Path) -> Definition:
    if hdf5.is_hdf5(path, DefinitionError):
        raise DefinitionError(f"{path}: an HDF5 file holds weights but no net. Give the prototxt too.")
    data, folder = files.read_bytes(path, DefinitionError), path.absolute().parent
    if not re.search(r"(?m)^[^#\n]*[\x00-\x08\x0e-\x19]", files.decode(data[:4096])):  # a comment may hold anything
        return _from_text(files.decode(data), str(path), folder)
    if not path.name.endswith((".prototxt", ".pbtxt", ".txt")):
        try:
            with located(path):
                net = weights.strip_blobs(data)
            return _upgraded(net, str(path), folder, has_weights=True)
        except DecodeError:
            pass
    raise DefinitionError(
        f"{path}: this is binary, not the text of a prototxt. If it holds weights, pass it after the prototxt."
    )


def _from_text(prototxt: str, origin: str, folder: Path | None = None) -> Definition:
    """Parses a prototxt. Unknown settings are set aside, so a fork's net fails on its layer types, not its syntax."""
    prototxt = escapes.normalize(prototxt, origin)
    with located(origin):
        layers = [entry for entry in text.entries(prototxt) if entry.name in ("layer", "layers")]
        _check_count(sum(len(entry.values) for entry in layers))
    line_starts = [0, *(match.end() for match in re.finditer("\n", prototxt))]
    line_numbers: dict[int, LayerLines] = {}
    unknowns: dict[int, list[unknown.FoundSetting]] = {}
    for entry in layers:
        for block in entry.blocks:
            descriptor = (LayerParameter if entry.name == "layer" else V1LayerParameter).DESCRIPTOR
            found = unknowns[len(line_numbers)] = list(unknown.find(prototxt, block.entries, descriptor))
            starts = [entry.start if len(entry.values) == 1 else block.start, *(each.entry.start for each in found)]
            line, *lines = (bisect.bisect(line_starts, start) for start in starts)
            line_numbers[len(line_numbers)] = line, tuple(lines)
    known = unknown.blanked(prototxt, (each.entry for found in unknowns.values() for each in found))
    settings = {index: [each.setting for each in found] for index, found in unknowns.items()}
    return _upgraded(text.parse(known, NetParameter(), origin), origin, folder, line_numbers, settings)


def _check_count(layers: int) -> None:
    if layers > limits.LAYERS:
        raise DefinitionError(f"it has {layers} layers, but a net may have at most {limits.LAYERS}.")


def _upgraded(
    net: NetParameter,
    origin: str,
    folder: Path | None,
    line_numbers: dict[int, LayerLines] | None = None,
    unknowns: dict[int, list[UnknownSetting]] | None = None,
    has_weights: bool = False,
) -> Definition:
    with located(origin):
        _check_count(len(net.layer) + len(net.layers))
        layers = upgrade.current_layers(net)
        for spec in layers.values():
            unknown.check(spec)
    for index, spec in layers.items():
        spec.unknown.extend((unknowns or {}).get(index, ()))
    kept = {f.name: value for f, value in net.ListFields() if f.name in ("name", "force_backward", "state")}
    serialized = NetParameter(layer=layers.values(), **kept).SerializeToString(deterministic=True)
    located_layers = tuple((line_numbers or {}).get(index, (None, ())) for index in layers)
    return Definition(serialized, origin, folder, located_layers, has_weights)
