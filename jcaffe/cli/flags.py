"""Flags in Caffe's style, and those that several verbs share."""

import argparse
from collections.abc import Callable
from typing import Any, TypeVar

from jcaffe.kernels.target import PRECISIONS

T = TypeVar("T")


def flag(parser: argparse._ActionsContainer, name: str, help: str, **options: Any) -> None:
    """Accepts `-name x`, `-name=x`, `--name x` and `--name=x`."""
    parser.add_argument(f"-{name}", f"--{name}", help=help, **options)


def listing(kind: Callable[[str], T]) -> Callable[[str], list[T]]:
    """A flag's type: values with commas between them."""

    def parse(text: str) -> list[T]:
        return [kind(part.strip()) for part in text.split(",") if part.strip()]

    parse.__name__ = f"list of {kind.__name__}"
    return parse


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def declare_net(parser: argparse.ArgumentParser) -> None:
    flag(parser, "model", "the net: a prototxt, or a caffemodel that describes its net", required=True)
    flag(parser, "level", "the level, for include and exclude rules", type=int, default=0)
    flag(parser, "stage", "the stages, with commas between them", type=listing(str), default=[])
    flag(
        parser, "shape", "an input's shape, as in data:1,3,224,224; may be repeated", type=_named_shape, action="append"
    )


def declare_precision(parser: argparse.ArgumentParser) -> None:
    flag(parser, "precision", "of convolutions and products", choices=list(PRECISIONS), default="float32")


def net_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options of `compile` that `declare_net` asked for."""
    return {"level": arguments.level, "stages": arguments.stage, "shapes": dict(arguments.shape or ())}


def _named_shape(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition(":")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not a name and sizes, as in data:1,3,224,224")
    return name, listing(positive)(sizes)
