"""Implements the flags that gflags gives each of Caffe's tools, and those that `caffe` takes with any command."""

import argparse
import logging
import os
from collections.abc import Iterator, Sequence
from importlib import metadata
from typing import Any

from jcaffe.cli.flags import flag, listing, refused
from jcaffe.errors import Error
from jcaffe.formats import files

log = logging.getLogger(__name__)

CAFFE_COMMANDS = ("train", "test", "time", "device_query")
_CAFFE_FLAGS = "gpu iterations level model phase sighup_effect sigint_effect snapshot solver stage weights"


class Parser(argparse.ArgumentParser):
    """A parser that takes only whole flags, as gflags does. Python 3.11 would read `-lr` as `-lr_policy`."""

    def _get_option_tuples(self, option_string: str) -> list[Any]:
        return []


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(f"jcaffe version {metadata.version('jcaffe')}")
        parser.exit()


def expand(words: Sequence[str], reading: tuple[str, ...] = ()) -> Iterator[str]:
    """Yields the words, replacing `-flagfile`, `-fromenv` and `-tryfromenv` by the flags that they stand for."""
    rest = iter(words)
    for word in rest:
        if word == "--":
            yield from (word, *rest)
            return
        name, equals, value = word.lstrip("-").partition("=")
        if not word.startswith("-") or name not in ("flagfile", "fromenv", "tryfromenv"):
            yield word
            continue
        if (given := value if equals else next(rest, None)) is None:
            raise Error(f"-{name} needs a value.")
        for each in listing(str)(given):
            if name == "flagfile":
                yield from _from_file(each, reading)
            elif f"FLAGS_{each}" in os.environ:
                yield f"-{each}={os.environ[f'FLAGS_{each}']}"
            elif name == "fromenv":
                raise Error(f"-fromenv names {each}, but the environment has no FLAGS_{each}.")


def _from_file(path: str, reading: tuple[str, ...]) -> Iterator[str]:
    """Yields the flags in a file. `reading` holds the files that led to this one."""
    if os.path.realpath(path) in reading:
        raise Error(f"-flagfile {path} includes itself.")
    if os.path.isfile(path) and not os.path.getsize(path):
        return
    for number, line in files.read_lines(path, Error):
        if line.startswith("#"):
            continue
        if not line.startswith("-") or len(line.partition("=")[0].split()) > 1:
            raise Error(f"{path}:{number}: a line of a -flagfile must be one flag, as in -name=value, not {line!r}.")
        yield from expand([line], (*reading, os.path.realpath(path)))


def declare_help(parser: argparse.ArgumentParser) -> None:
    """Adds gflags' help flags and `-version`."""
    spellings = [f"{dashes}help{kind}" for kind in ("full", "short", "package") for dashes in ("-", "--")]
    parser.add_argument("-help", *spellings, action="help", help=argparse.SUPPRESS)
    flag(parser, "version", argparse.SUPPRESS, action=_Version, nargs=0)
    for name in ("helpon", "helpmatch", "helpxml", "tab_completion_word", "tab_completion_columns"):
        refused(parser, name, "Use -help.")


def declare(parser: argparse.ArgumentParser, command: str) -> None:
    """Adds the shared flags to a command that has declared its own."""
    declare_help(parser)
    flag(parser, "undefok", argparse.SUPPRESS, type=listing(str), action="extend", default=[])
    for name in _CAFFE_FLAGS.split() if command in CAFFE_COMMANDS else ():
        if f"-{name}" not in parser._option_string_actions:
            flag(parser, name, argparse.SUPPRESS, dest=f"unused {name}")


def parse(parser: argparse.ArgumentParser, words: Sequence[str]) -> argparse.Namespace:
    """Parses the words. An unknown flag is an error unless `-undefok` names it."""
    arguments, others = parser.parse_known_args(words)
    excused = {prefix + name for name in arguments.undefok for prefix in ("", "no")}
    if unknown := [word for word in others if word[:1] != "-" or word.lstrip("-").partition("=")[0] not in excused]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return arguments


def report_unused(arguments: argparse.Namespace) -> None:
    """Warns of each flag that was given although only another of Caffe's commands reads it."""
    for name, value in vars(arguments).items():
        if name.startswith("unused ") and value is not None:
            log.warning("As in Caffe, %s takes no notice of -%s.", arguments.command, name.split()[1])
