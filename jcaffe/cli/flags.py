"""Declares flags in Caffe's style, and the flags that several commands share."""

import argparse
from collections.abc import Callable
from typing import Any, TypeVar

from jcaffe.errors import Error
from jcaffe.formats.database import BACKENDS
from jcaffe.formats.dialects import DIALECTS

T = TypeVar("T")


def flag(parser: argparse._ActionsContainer, name: str, help: str, **options: Any) -> None:
    """Adds a flag that is written `-name x`, `-name=x`, `--name x` or `--name=x`. `options` are argparse's."""
    parser.add_argument(f"-{name}", f"--{name}", help=help, **options)


def switch(parser: argparse._ActionsContainer, name: str, help: str, default: bool | None = False) -> None:
    """Adds a boolean flag as gflags spells it: `-name`, `-noname` or `-name=false`. It never takes the next word."""
    flag(parser, name, help, action="store_true", default=default)
    for value, words in ((True, "true t yes y 1"), (False, "false f no n 0")):
        forms = {f"{name}={case(word)}" for word in words.split() for case in (str.lower, str.title, str.upper)}
        spellings = [dashes + form for form in (forms if value else {*forms, f"no{name}"}) for dashes in ("-", "--")]
        parser.add_argument(*sorted(spellings), dest=name, action="store_const", const=value, help=argparse.SUPPRESS)


def refused(parser: argparse.ArgumentParser, name: str, reason: str) -> None:
    """Adds a flag of Caffe's that is not supported. Giving it raises an `Error` with the `reason`."""

    def refuse(_: str) -> None:
        raise Error(f"Not supported: -{name}. {reason}")

    flag(parser, name, argparse.SUPPRESS, nargs="?", const="", type=refuse)


def listing(kind: Callable[[str], T]) -> Callable[[str], list[T]]:
    """Returns an argparse type that reads comma-separated values of the type `kind`."""

    def parse(text: str) -> list[T]:
        return [kind(part.strip()) for part in text.split(",") if part.strip()]

    parse.__name__ = f"list of {kind.__name__}"
    return parse


def positive(text: str) -> int:
    """Parses an integer above 0, as an argparse type."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def declare_net(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that choose a net: `-model`, `-level`, `-stage`, `-shape`, `-dialect` and `-layers`."""
    flag(parser, "model", "the net: a prototxt, or a caffemodel that describes its net", required=True)
    flag(parser, "level", "the level, for include and exclude rules", type=int, default=0)
    flag(parser, "stage", "the stages, with commas between them", type=listing(str), default=[])
    flag(
        parser, "shape", "an input's shape, as in data:1,3,224,224; may be repeated", type=_named_shape, action="append"
    )
    declare_layer_types(parser)


def declare_layer_types(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that say what a definition's types mean: `-layers`, which `main` reads, and `-dialect`."""
    help = "modules or .py files that register layers of your own, with commas between them"
    flag(parser, "layers", help, type=listing(str), action="extend", default=[], metavar="MODULES")
    flag(parser, "dialect", "whose Crop and EuclideanLoss the net has", type=str.lower, choices=DIALECTS)


def declare_remat(parser: argparse.ArgumentParser) -> None:
    """Adds the flag `-remat`."""
    switch(parser, "remat", "save memory by computing most blobs again in the backward pass")


def declare_precision(parser: argparse.ArgumentParser) -> None:
    from jcaffe.kernels.target import PRECISIONS  # here, so that the converters start without JAX

    flag(
        parser,
        "precision",
        "tf32 for convolutions and matrix products, or bfloat16 for mixed precision",
        choices=list(PRECISIONS),
        default="float32",
    )


def declare_backend(parser: argparse.ArgumentParser, default: str = "lmdb") -> None:
    flag(parser, "backend", f"{default} unless given", type=str.lower, choices=list(BACKENDS), default=default)


def net_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns the options of `compile` that the flags of `declare_net` give."""
    shapes = dict(arguments.shape or ())
    return {"level": arguments.level, "stages": arguments.stage, "shapes": shapes, "dialect": arguments.dialect}


def _named_shape(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition(":")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not a name and sizes, as in data:1,3,224,224")
    return name, listing(positive)(sizes)
