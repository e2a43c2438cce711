"""Handles settings that the schema lacks. They stay with their layer as text, for a user's layer class to read."""

import difflib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from google.protobuf import text_format

from jcaffe.errors import DefinitionError, suggest
from jcaffe.formats import text
from jcaffe.formats.schema import LayerParameter, NetParameter, UnknownSetting
from jcaffe.formats.text import Entry

Path = tuple[str, ...]
"""The names of the blocks around a setting."""


class FoundSetting(NamedTuple):
    """An unknown setting, and its entry in the prototxt."""

    setting: UnknownSetting
    entry: Entry


def find(prototxt: str, entries: Iterable[Entry], descriptor: Any, path: Path = ()) -> Iterator[FoundSetting]:
    """Yields the settings among `entries`, at any depth, that the message type `descriptor` does not have."""
    for entry in entries:
        if (known := descriptor.fields_by_name.get(entry.name)) is None:
            yield FoundSetting(UnknownSetting(path=(*path, entry.name), text=prototxt[entry.start : entry.end]), entry)
        elif known.message_type:
            for block in entry.blocks:
                yield from find(prototxt, block.entries, known.message_type, (*path, entry.name))


def blanked(prototxt: str, entries: Iterable[Entry]) -> str:
    """Returns the text with these entries replaced by spaces, so that all else keeps its line and column."""
    kept, position = [], 0
    for entry in entries:
        kept += [prototxt[position : entry.start], re.sub(r"[^\n]", " ", prototxt[entry.start : entry.end])]
        position = entry.end
    return "".join(kept) + prototxt[position:]


def check(spec: LayerParameter) -> None:
    """Raises `DefinitionError` unless each entry of `spec.unknown` is as `find` makes it. A file may set the field."""
    for setting in spec.unknown:
        if not setting.path or [entry.name for entry in text.entries(setting.text)] != setting.path[-1:]:
            raise DefinitionError(f'layer "{spec.name}" has an "unknown" block that holds no setting. Remove it.')


def hint(setting: UnknownSetting) -> str:
    """Returns a hint at what an unknown setting was meant to be, or "" if it resembles nothing."""
    descriptor: Any = LayerParameter.DESCRIPTOR
    for name in setting.path[:-1]:
        descriptor = getattr(descriptor.fields_by_name.get(name), "message_type", None) or descriptor
    return text.field_hint(descriptor.name, setting.path[-1])


def layer_text(spec: LayerParameter) -> str:
    """Returns the text inside a layer's block, with its unknown settings back where they were written."""
    known = LayerParameter(**{f.name: value for f, value in spec.ListFields() if f.name != "unknown"})
    written = text_format.MessageToString(known, as_utf8=True)
    ends = dict(_block_ends(written, text.entries(written))) if spec.unknown else {}
    pieces, start = [], 0
    placed = ((ends.get(tuple(setting.path[:-1]), len(written)), setting) for setting in spec.unknown)
    for end, setting in sorted(placed, key=lambda each: each[0]):
        pieces += [written[start:end], "  " * (len(setting.path) - 1), setting.text, "\n"]
        start = end
    return "".join(pieces) + written[start:]


def _block_ends(written: str, entries: Iterable[Entry], path: Path = ()) -> Iterator[tuple[Path, int]]:
    """Yields the path of each block, and the offset at which its last line starts."""
    for entry in entries:
        for block in entry.blocks:
            yield (*path, entry.name), written.rindex("\n", 0, block.end) + 1
            yield from _block_ends(written, block.entries, (*path, entry.name))


def net_text(net: NetParameter) -> str:
    """Returns a net as a prototxt with its unknown settings restored, so that the fork they come from can read it."""
    header = NetParameter(**{f.name: value for f, value in net.ListFields() if f.name != "layer"})
    layers = (re.sub(r"(?m)^(?=.)", "  ", layer_text(spec)) for spec in net.layer)
    return text_format.MessageToString(header, as_utf8=True) + "".join(f"layer {{\n{inside}}}\n" for inside in layers)


@dataclass(frozen=True)
class Settings:
    """A layer's settings as they are written, whether or not the schema has them. It is hashable.

    A value is a number, a bool, a string (for an enum too) or, for a block, another `Settings`:
    `Settings.of(spec).block("shift_param").get("amount", 1.0)`.
    """

    items: tuple[tuple[str, Any], ...] = ()
    _asked: set[str] = field(default_factory=set, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, spec: LayerParameter) -> Self:
        """Returns all the settings that are written in a layer's definition."""
        return cls._read(text.entries(layer_text(spec)))

    @classmethod
    def _read(cls, entries: Iterable[Entry]) -> Self:
        values = ((entry.name, value) for entry in entries for value in entry.values)
        return cls(tuple((name, _scalar(v) if isinstance(v, str) else cls._read(v.entries)) for name, v in values))

    def all(self, name: str) -> tuple[Any, ...]:
        """Returns every value of a setting that may be repeated."""
        self._asked.add(name)
        return tuple(value for key, value in self.items if key == name)

    def get(self, name: str, default: Any = None) -> Any:
        """Returns the value of a setting, or `default` if it is left out.

        Raises `DefinitionError` if it is repeated, or if it is left out and a setting that has not been asked for looks
        like a misspelling of `name`.
        """
        if name in self:
            return self[name]
        for key, _ in self.items:
            if key not in self._asked and _is_misspelt(key, name):
                raise DefinitionError(f'there is no setting "{key}". Did you mean "{name}"?')
        return default

    def block(self, name: str) -> "Settings":
        """Returns a nested block, empty if it is left out. Raises `DefinitionError` if `name` is not a block."""
        if not isinstance(found := self.get(name, Settings()), Settings):
            raise DefinitionError(f'"{name}" must be a block, as in {name} {{ ... }}, not {found!r}.')
        return found

    def __contains__(self, name: str) -> bool:
        return bool(self.all(name))

    def __getitem__(self, name: str) -> Any:
        if len(values := self.all(name)) != 1:
            near = "" if values else suggest(name, (key for key, _ in self.items))
            raise DefinitionError(f'it needs the setting "{name}" once, but has it {len(values)} times.{near}')
        return values[0]


def _is_misspelt(written: str, name: str) -> bool:
    """Tells whether `written` looks like a misspelling of `name`.

    Siblings such as pad_h and pad_w, min_size and max_size, or beta1 and beta2 do not count.
    """
    ours, theirs = (re.findall(r"[a-z]+|\d", each.lower()) for each in (name, written))
    if len(ours) != len(theirs):
        return "".join(ours) == "".join(theirs)
    return all(difflib.SequenceMatcher(None, a, b).ratio() >= 0.75 for a, b in zip(ours, theirs, strict=True))


def _scalar(written: str) -> Any:
    for read in (text_format.ParseInteger, text_format.ParseFloat, text_format.ParseBool):
        try:
            return read(written, is_signed=True, is_long=True) if read is text_format.ParseInteger else read(written)
        except ValueError:
            continue
    return text.parse(f"text: {written}", UnknownSetting(), written).text if written[0] in "\"'" else written
