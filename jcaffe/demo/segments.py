"""Draws symbols as a seven-segment display shows them, each moved, slanted, scaled and speckled at random."""

import numpy as np

from jcaffe.errors import DataError

SIZE = 28
SCALE = 1 / 256  # from an image's bytes to the net's input
DIGITS, LETTERS = "0123456789", "ACEFHLPU"

# Each segment's ends, as (x, y) with y downward, and the symbols that light it.
_SEGMENTS = (
    ((-1, -2), (1, -2), "02356789ACEFP"),
    ((-1, 0), (1, 0), "2345689AEFHP"),
    ((-1, 2), (1, 2), "0235689CELU"),
    ((-1, -2), (-1, 0), "045689ACEFHLPU"),
    ((1, -2), (1, 0), "01234789AHPU"),
    ((-1, 0), (-1, 2), "0268ACEFHLPU"),
    ((1, 0), (1, 2), "013456789AHU"),
)


def digits(count: int, seed: int = 0) -> dict[str, np.ndarray]:
    """Returns a batch of digits for LeNet: "data" (count, 1, 28, 28), from 0 to 1, and "label" (count,)."""
    images, labels = draw(DIGITS, count, seed)
    return {"data": images[:, None] * np.float32(SCALE), "label": labels}


def draw(symbols: str, count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Returns uint8 images (count, 28, 28) of random symbols, and as labels (count,) their indices in `symbols`.

    Raises `DataError` for a symbol outside `DIGITS` and `LETTERS`, or unless `count` and `seed` are integers from 0 up.
    """
    if not symbols or set(symbols) - set(DIGITS + LETTERS):
        raise DataError(f'The display cannot show "{symbols}". Choose among {DIGITS} and {LETTERS}.')
    if not all(isinstance(number, int | np.integer) and number >= 0 for number in (count, seed)):
        raise DataError(f"count and seed must be whole numbers that are not negative, not {count!r} and {seed!r}.")
    random = np.random.default_rng(seed)

    def each(low: float, high: float) -> np.ndarray:
        return random.uniform(low, high, (count, 1, 1)).astype(np.float32)

    labels = random.integers(len(symbols), size=count)
    rows, columns = np.mgrid[:SIZE, :SIZE].astype(np.float32) - SIZE / 2
    y = (rows - each(-3, 3)) / each(3.5, 5)
    x = (columns - each(-4, 4)) / each(3, 5) + each(-0.3, 0.3) * y
    distance = np.full(x.shape, np.inf, np.float32)
    for (left, top), (right, bottom), lighting in _SEGMENTS:
        lit = np.array([symbol in lighting for symbol in symbols])[labels]
        from_segment = np.hypot(x - x.clip(left, right), y - y.clip(top, bottom))
        distance[lit] = np.minimum(distance, from_segment)[lit]
    ink = (2 - distance / each(0.15, 0.3)).clip(0, 1) * each(0.6, 1)
    speckles = 0.15 * random.standard_normal(ink.shape, np.float32)
    return (255 * (ink + speckles).clip(0, 1)).astype(np.uint8), labels
