"""Pictures of digits as a seven-segment display shows them, each moved, slanted, scaled and speckled at random."""

import numpy as np

SIZE = 28

# Each segment's ends, as (x, y) with y downward, and the digits that light it.
_SEGMENTS = (
    ((-1, -2), (1, -2), "02356789"),
    ((-1, 0), (1, 0), "2345689"),
    ((-1, 2), (1, 2), "0235689"),
    ((-1, -2), (-1, 0), "045689"),
    ((1, -2), (1, 0), "01234789"),
    ((-1, 0), (-1, 2), "0268"),
    ((1, 0), (1, 2), "013456789"),
)


def draw_digits(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Pictures (count, 28, 28) as bytes, and the digit in each."""
    random = np.random.default_rng(seed)

    def each(low: float, high: float) -> np.ndarray:
        return random.uniform(low, high, (count, 1, 1)).astype(np.float32)

    labels = random.integers(10, size=count)
    rows, columns = np.mgrid[:SIZE, :SIZE].astype(np.float32) - SIZE / 2
    y = (rows - each(-3, 3)) / each(3.5, 5)
    x = (columns - each(-4, 4)) / each(3, 5) + each(-0.3, 0.3) * y
    distance = np.full(x.shape, np.inf, np.float32)
    for (left, top), (right, bottom), digits in _SEGMENTS:
        lit = np.isin(labels, list(map(int, digits)))
        from_segment = np.hypot(x - x.clip(left, right), y - y.clip(top, bottom))
        distance[lit] = np.minimum(distance, from_segment)[lit]
    ink = (2 - distance / each(0.15, 0.3)).clip(0, 1) * each(0.6, 1)
    speckles = 0.15 * random.standard_normal(ink.shape, np.float32)
    return (255 * (ink + speckles).clip(0, 1)).astype(np.uint8), labels
