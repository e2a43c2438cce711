"""Names and numbers as tables and pictures spell them."""

from collections.abc import Iterable


def readable(name: object, most: int | None = 64) -> str:
    """On one line, with its control characters spelt out, which XML cannot hold. A long one loses its middle."""
    text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(name))
    return text if most is None or len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"


def sizes(shape: Iterable[int]) -> str:
    return "\N{MULTIPLICATION SIGN}".join(map(str, shape)) or "scalar"


def rounded(count: float) -> str:
    """To three figures, as in 25.6 M."""
    for unit in ("", " k", " M", " G"):
        if count < 999.5:
            return f"{count:.3g}{unit}"
        count /= 1000
    return f"{count:,.1f} T"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
