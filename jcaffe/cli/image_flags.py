"""Declares the flags that say how an image file becomes a net's input, for `run` and `test`."""

import argparse
from typing import Any

from jcaffe.cli.flags import flag, listing, positive


def declare(parser: argparse.ArgumentParser) -> None:
    """Adds the flags for the first size, the mean, the scale, the order of channels and the classes' names."""
    first, mean = parser.add_mutually_exclusive_group(), parser.add_mutually_exclusive_group()
    flag(first, "resize", "resize to N or H,W first, and then crop the centre", type=size)
    flag(first, "shorter_side", "the same, but keep the aspect ratio, with a shorter side of N", type=positive)
    flag(mean, "mean", "values to subtract, in the net's channel order", type=listing(float))
    flag(mean, "mean_file", "a mean image to subtract, as .binaryproto or .npy")
    flag(parser, "scale", "a factor, or one for each channel, applied after the mean", type=listing(float))
    flag(parser, "channels", "the net's order; bgr unless given", type=str.lower, choices=["bgr", "rgb"], default="bgr")
    flag(parser, "labels", "a text file with one class name on each line, from class 0 on")


def preprocessing(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns the options of `Preprocessing.of` that were given."""
    options = {name: getattr(arguments, name) for name in ("resize", "shorter_side", "scale")}
    options |= {"mean": arguments.mean or arguments.mean_file, "channels": arguments.channels == "rgb" and "rgb"}
    return {name: value for name, value in options.items() if value}


def size(text: str) -> list[int]:
    """Parses N or H,W as a height and a width, as an argparse type."""
    sizes = listing(positive)(text.replace("x", ","))
    if len(sizes) not in (1, 2):
        raise argparse.ArgumentTypeError(f"{text!r} is not N or H,W")
    return [sizes[0], sizes[-1]]
