"""Formats names and numbers for tables and figures."""

from collections.abc import Iterable


def readable(name: object, most: int | None = 64) -> str:
    """Returns a name on one line, with its control characters spelt out, since XML cannot hold them.

    A name of over `most` characters loses its middle.
    """
    text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(name))
    return text if most is None or len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"


def sizes(shape: Iterable[int]) -> str:
    """Returns a shape with multiplication signs between its sizes, or "scalar" if it has none."""
    return "\N{MULTIPLICATION SIGN}".join(map(str, shape)) or "scalar"


def rounded(count: float) -> str:
    """Returns a count to three significant figures, as in "25.6 M"."""
    for unit in ("", " k", " M", " G"):
        if count < 999.5:
            return f"{count:.3g}{unit}"
        count /= 1000
    return f"{count:,.1f} T"


def counted(count: int, noun: str) -> str:
    """Returns a count with its noun, as in "1 layer" or "1,024 layers"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
