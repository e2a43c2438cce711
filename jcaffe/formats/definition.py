"""A net's definition, from a prototxt, a caffemodel or a message, in the current form and with its line numbers."""

import re
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

from google.protobuf.message import DecodeError, Message

from jcaffe.errors import DefinitionError, located, suggest
from jcaffe.formats import files, hdf5, text, upgrade, weights
from jcaffe.formats.schema import LayerParameter, NetParameter

_TEXT = "<text>"
_PATH_FIELDS = ("source", "mean_file", "root_folder")


class Buildable(Protocol):
    """A `NetSpec`, ours or pycaffe's, or one of its tops."""

    def to_proto(self) -> Message: ...


Source = files.StrPath | Message | Buildable


@dataclass(frozen=True)
class LayerDefinition:
    """One layer as it is written, and where."""

    spec: LayerParameter
    origin: str
    line: int | None = None
    unknown_blocks: tuple[str, ...] = ()  # such as a fork's prior_box_param

    def __str__(self) -> str:
        where = f"{self.origin}:{self.line}" if self.line else self.origin
        return f'{where}: layer "{self.spec.name}" ({self.spec.type})'

    def check_blocks(self) -> None:
        for name in self.unknown_blocks:
            hint = suggest(name, LayerParameter.DESCRIPTOR.fields_by_name)
            raise DefinitionError(f'{self}: Not supported: the block "{name}".{hint}')


@dataclass(frozen=True)
class Definition:
    """A net in the current form. Two are equal if they say the same, wherever they come from."""

    serialized: bytes
    origin: str = field(compare=False)
    folder: Path | None = field(default=None, compare=False)
    notes: tuple[tuple[int | None, tuple[str, ...]], ...] = field(default=(), compare=False)  # line, unknown blocks
    has_weights: bool = field(default=False, compare=False)

    @property
    def net(self) -> NetParameter:
        """A fresh copy."""
        return NetParameter.FromString(self.serialized)

    @cached_property
    def layers(self) -> tuple[LayerDefinition, ...]:
        specs = zip(self.net.layer, self.notes, strict=True)
        return tuple(LayerDefinition(spec, self.origin, *note) for spec, note in specs)

    def with_files_found(self, spec: LayerParameter) -> LayerParameter:
        """A copy of `spec` whose relative paths lead to its files, even those that lie beside the definition."""
        found = LayerParameter.FromString(spec.SerializeToString())
        for _, block in found.ListFields():
            for setting, value in block.ListFields() if isinstance(block, Message) else ():
                if setting.name in _PATH_FIELDS:
                    setattr(block, setting.name, files.find(value, self.folder))
        return found


# A message has nowhere to keep line numbers, so these lend theirs to an equal message that is compiled later.
_recently_parsed: deque[Definition] = deque(maxlen=16)


def parse_net(prototxt: str) -> NetParameter:
    """Parses the text of a prototxt of any age into a `NetParameter` of the current form."""
    definition = _from_text(prototxt.removeprefix("\ufeff"), _TEXT)
    for layer in definition.layers:
        layer.check_blocks()
    _recently_parsed.appendleft(definition)
    return definition.net


def read_definition(source: Source, folder: Path | None = None) -> Definition:
    """Reads a prototxt or caffemodel, or takes a `NetParameter` or `NetSpec` whose paths may start from `folder`."""
    if hasattr(source, "to_proto"):
        source = source.to_proto()
    if isinstance(source, Message) and source.DESCRIPTOR.name == "NetParameter":
        definition = _from_message(source, folder)
    elif isinstance(source, str) and ("\n" in source or re.search(r"layers?\s*{", source)):
        raise DefinitionError("This is the text of a definition, not a path. Pass jcaffe.parse_net(text).")
    elif isinstance(source, str) or hasattr(source, "__fspath__"):
        definition = _from_file(Path(source))
    else:
        raise DefinitionError(f"A definition is a path, a NetParameter or a NetSpec, not a {type(source).__name__}.")
    if not definition.notes:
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
    if not re.search(rb"[\x00-\x08\x0e-\x19]", data[:4096]):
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
    """Unknown blocks are set aside, so that a fork's net is refused for its layer types and not for its syntax."""
    notes: list[tuple[int | None, tuple[str, ...]]] = []
    unknown: list[str] = []
    kept, position = [], 0
    for block in text.blocks(prototxt):
        match block.path:
            case ("layer" | "layers",):
                notes.append((block.line, tuple(unknown)))
                unknown.clear()
            case ("layer", name) if name not in LayerParameter.DESCRIPTOR.fields_by_name and block.start >= position:
                unknown.append(name)
                kept += [prototxt[position : block.start], re.sub(r"[^\n]", " ", prototxt[block.start : block.end])]
                position = block.end
    net = text.parse("".join(kept) + prototxt[position:], NetParameter(), origin)
    return _upgraded(net, origin, folder, dict(enumerate(notes)))


def _upgraded(
    net: NetParameter,
    origin: str,
    folder: Path | None,
    notes: dict[int, tuple[int | None, tuple[str, ...]]] | None = None,
    has_weights: bool = False,
) -> Definition:
    with located(origin):
        layers = upgrade.current_layers(net)
    kept = {f.name: value for f, value in net.ListFields() if f.name in ("name", "force_backward", "state")}
    serialized = NetParameter(layer=layers.values(), **kept).SerializeToString(deterministic=True)
    located_layers = tuple((notes or {}).get(index, (None, ())) for index in layers)
    return Definition(serialized, origin, folder, located_layers, has_weights)
