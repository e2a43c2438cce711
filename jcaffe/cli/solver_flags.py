"""Gives `jcaffe train` a flag for each field of a solver file, such as `-base_lr 0.001`."""

import argparse
import os
import re
from functools import partial
from typing import Any

from jcaffe.cli.flags import flag, switch
from jcaffe.errors import DefinitionError
from jcaffe.formats import text
from jcaffe.formats.schema import SolverParameter

HELP = """Any field of a solver file is a flag too, and overrides the file: -base_lr 0.001 -max_iter 500 -type Adam.
Write a repeated field with commas (-stepvalue 100,200). Switch one off with =false (-test_initialization=false).
An empty value removes a field (-clip_gradients=)."""

_FIELDS = {field.name: field for field in SolverParameter.DESCRIPTOR.fields if field.name != "weights"}


def declare(parser: argparse.ArgumentParser) -> None:
    """Adds the flags. `-snapshot` is both Caffe's flag, which names a state to resume, and the solver's field."""
    parser.epilog = HELP
    help = "a solver state to resume, or 'auto' for this run's newest, if it has one. A number is the solver's field"
    flag(parser, "snapshot", help, action="append", default=[])
    for name, field in _FIELDS.items():
        if field.type == field.TYPE_BOOL:
            switch(parser, name, argparse.SUPPRESS, default=None)
        elif name != "snapshot":
            flag(parser, name, argparse.SUPPRESS, type=partial(_parse, name))


def fields(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns the solver's fields that the flags give, as `read_solver` takes them."""
    given = {name: getattr(arguments, name) for name in _FIELDS}
    given["snapshot"] = next((int(word) for word in reversed(arguments.snapshot) if _is_interval(word)), None)
    return {name: value for name, value in given.items() if value is not None}


def resumed(arguments: argparse.Namespace) -> str | None:
    """Returns the solver state that `-snapshot` names, or "auto", or None."""
    return next((word for word in reversed(arguments.snapshot) if not _is_interval(word)), None) or None


def _is_interval(word: str) -> bool:
    return word.isdecimal() and not os.path.isfile(word)


def _parse(name: str, given: str) -> list[Any]:
    """Returns a field's values, as an argparse type. All but strings are written as they are in a solver file."""
    field, is_repeated = _FIELDS[name], hasattr(getattr(SolverParameter(), name), "extend")
    words = [word.strip() for word in (given.split(",") if is_repeated and not field.message_type else [given])]
    if field.type == field.TYPE_STRING:
        return [word for word in words if word]
    values: list[Any] = []
    for word in filter(None, words):
        written = f"{{ {word} }}" if field.message_type else word.upper() if field.enum_type else word
        try:
            found = text.parse(f"{name}: {written}", SolverParameter(), "")
        except DefinitionError as error:
            raise argparse.ArgumentTypeError(re.sub(r"^[:\d]*: ", "", str(error))) from None
        if len(found.ListFields()) != 1:
            raise argparse.ArgumentTypeError(f"{word!r} is more than one value. Give each field a flag of its own")
        values += getattr(found, name) if is_repeated else [getattr(found, name)]
    return values
