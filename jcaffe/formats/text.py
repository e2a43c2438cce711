"""Protobuf's text format: parsing with errors that a person can act on, and finding where things are."""

import re
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from google.protobuf import text_format
from google.protobuf.message import Message

from jcaffe.errors import DefinitionError, suggest
from jcaffe.formats import schema

M = TypeVar("M", bound=Message)

_TOKEN = re.compile(r"""\#[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[A-Za-z_]\w*|[{}<>\[\]\n]""")


class Block(NamedTuple):
    """A `name { ... }` in the text."""

    path: tuple[str, ...]  # the names of the blocks around it, then its own
    line: int
    start: int
    end: int


def parse(text: str, message: M, origin: str) -> M:
    """Fills `message` from `text`. `origin` names the text in errors."""
    try:
        return text_format.Parse(text, message)
    except text_format.ParseError as error:
        line, column = error.GetLine(), error.GetColumn()
        # The message may quote the whole line before it gives the reason.
        reason = re.sub(r"^\d+(:\d+)? : ('.*': )?", "", str(error)).replace("caffe.", "")[:300].rstrip(".")
        where = ":".join(str(part) for part in (origin, line, column) if part)
        source = text.split("\n")[line - 1] if line else ""
        raise DefinitionError(f"{where}: {reason}.{_hint(reason, source)}") from None
    except (RecursionError, UnicodeError, ValueError) as error:
        raise DefinitionError(f"{origin}: this is not valid prototxt: {error}") from None


def blocks(text: str) -> Iterator[Block]:
    """Every block that is closed, inner ones first."""
    line, name, start = 1, "", 0
    opened: list[Block] = []
    lists: dict[int, str] = {}  # by depth, the name before a `[`, which stands for each block in the list
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            line += 1
        elif token in "{<":
            around = opened[-1].path[:8] if opened else ()
            opened.append(Block((*around, lists.get(len(opened), name)), line, start, 0))
        elif token in "}>" and opened:
            yield opened.pop()._replace(end=match.end())
        elif token == "[":
            lists[len(opened)] = name
        elif token == "]":
            lists.pop(len(opened), None)
        elif token[0] not in "#\"'":
            name, start = token, match.start()


def _hint(reason: str, source: str) -> str:
    if unknown := re.match(r'Message type "(\w+)" has no field named "(.*)"', reason):
        message, field = unknown.groups()
        if message == "NetParameter" and field in schema.SolverParameter.DESCRIPTOR.fields_by_name:
            return " This looks like a solver file. Give the net that it names."
        if message == "SolverParameter" and field in schema.NetParameter.DESCRIPTOR.fields_by_name:
            return " This looks like a net. Give the solver file that names it."
        if message == "LayerParameter" and field in schema.V1LayerParameter.DESCRIPTOR.fields_by_name:
            return ' It belongs to the older "layers" form. In "layer", write param { lr_mult: ... decay_mult: ... }.'
        return suggest(field, schema.DESCRIPTOR.message_types_by_name[message].fields_by_name)
    if "V1LayerParameter.LayerType" in reason:
        return ' The older "layers" form takes only the types of 2014, unquoted. Write layer { type: "Name" } instead.'
    if enum := re.match(r'Enum type "([\w.]+)"', reason):
        values = schema.DESCRIPTOR.pool.FindEnumTypeByName(f"caffe.{enum[1]}").values_by_name
        return f" Its values are {', '.join(values)}, without quotes."
    if "//" in source or "/*" in source:
        return " A comment starts with #."
    if re.search(r"-\s+[\d.]", source):
        return " No space may follow a minus sign."
    if "\\" in source:
        return " A backslash starts an escape: write paths with /."
    if re.match(r'Expected "[}>]"', reason):
        return " The text ends inside a block."
    return ""
