"""Parses protobuf's text format with helpful errors, and finds the position of each entry in the text."""

import re
from collections import deque
from typing import NamedTuple, TypeVar

from google.protobuf import text_format
from google.protobuf.message import Message

from jcaffe import limits
from jcaffe.errors import DefinitionError, suggest
from jcaffe.formats import escapes, schema

M = TypeVar("M", bound=Message)

_TOKEN = re.compile(rf"\#[^\n]*|(?:{escapes.STRING})(?:\s*(?:{escapes.STRING}))*|[\w.+-]+|\S")


class Block(NamedTuple):
    """A `{ ... }` in the text."""

    entries: "list[Entry]"
    start: int
    end: int


class Entry(NamedTuple):
    """A `name: value`, a `name { ... }`, or a name and a list of either."""

    name: str
    values: list[str | Block]
    start: int
    end: int

    @property
    def blocks(self) -> list[Block]:
        return [value for value in self.values if isinstance(value, Block)]


def parse(text: str, message: M, origin: str) -> M:
    """Fills `message` from `text` and returns it. Raises `DefinitionError` with `origin`, the line and a hint."""
    try:
        return text_format.Parse(escapes.normalize(text, origin), message)
    except text_format.ParseError as error:
        line, column = error.GetLine(), error.GetColumn()
        # The message may quote the whole line before it gives the reason.
        reason = re.sub(r"^\d+(:\d+)? : ('.*': )?", "", str(error)).replace("caffe.", "")[:300].rstrip(".")
        where = ":".join(str(part) for part in (origin, line, column) if part)
        source = text.split("\n")[line - 1] if line else ""
        if line and (blank := re.fullmatch(r"\s*(\w+)\s*:\s*(#.*)?", ["", *text.split("\n")][line - 1])):
            reason += f". Line {line - 1} leaves {blank[1]} blank: fill it in"
        raise DefinitionError(f"{where}: {reason}.{_hint(reason, source)}") from None
    except (RecursionError, UnicodeError, ValueError) as error:
        raise DefinitionError(f"{origin}: this is not valid prototxt: {error}") from None


def entries(text: str) -> list[Entry]:
    """Returns a text's top-level entries, read without a schema, or [] on a syntax error, which `parse` explains."""
    tokens = deque(token for token in _TOKEN.finditer(text) if token[0][0] != "#")

    def skip(*marks: str) -> re.Match[str] | None:
        return tokens.popleft() if tokens and tokens[0][0] in marks else None

    def value(depth: int) -> tuple[str | Block, int]:
        first = tokens.popleft()
        if first[0] not in "{<":
            if first[0] in "}>[]:,;" or (tokens and tokens[0][0] == ":"):
                raise ValueError
            return first[0], first.end()
        inside = []
        while not (last := skip("}", ">")):
            inside.append(entry(depth + 1))
        return Block(inside, first.start(), last.end()), last.end()

    def entry(depth: int) -> Entry:
        name, values = tokens.popleft(), []
        if depth > limits.NESTING:
            raise DefinitionError(f"its blocks are nested more than {limits.NESTING} deep. A brace may be left open.")
        if not name[0].isidentifier():
            raise ValueError
        skip(":")
        if skip("["):
            while not (last := skip("]")):
                values.append(value(depth)[0])
                skip(",")
            end = last.end()
        else:
            only, end = value(depth)
            values.append(only)
        return Entry(name[0], values, name.start(), mark.end() if (mark := skip(",", ";")) else end)

    found = []
    try:
        while tokens:
            found.append(entry(0))
    except (IndexError, ValueError):
        return []
    return found


def field_hint(message: str, field: str) -> str:
    """Returns a hint to append to the error for a `field` that the type `message` lacks, or "" if there is none."""
    if message == "NetParameter" and field in schema.SolverParameter.DESCRIPTOR.fields_by_name:
        return " This looks like a solver file. Give the net that it names."
    if message == "SolverParameter" and field in schema.NetParameter.DESCRIPTOR.fields_by_name:
        return " This looks like a net. Give the solver file that names it."
    if message == "LayerParameter" and field in schema.V1LayerParameter.DESCRIPTOR.fields_by_name:
        return ' It belongs to the older "layers" form. In "layer", write param { lr_mult: ... decay_mult: ... }.'
    return suggest(field, schema.DESCRIPTOR.message_types_by_name[message].fields_by_name)


def _hint(reason: str, source: str) -> str:
    if unknown := re.match(r'Message type "(\w+)" has no field named "(.*)"', reason):
        return field_hint(*unknown.groups())
    if "V1LayerParameter.LayerType" in reason:
        return ' The older "layers" form takes only the types of 2014, unquoted. Write layer { type: "Name" } instead.'
    if enum := re.match(r'Enum type "([\w.]+)"', reason):
        values = schema.DESCRIPTOR.pool.FindEnumTypeByName(f"caffe.{enum[1]}").values_by_name
        return f" Its values are {', '.join(values)}, without quotes."
    if "\\" in source:
        return " A backslash starts an escape: write paths with /."
    if re.search("[“”‘’]", source):  # noqa: RUF001
        return " It has a word processor's curly quotes. Type straight ones."
    if "//" in source or "/*" in source:
        return " A comment starts with #."
    if re.match(r'Expected "[}>]"', reason):
        return " The text ends inside a block."
    return ""
