"""The smallest sphere around points."""

import itertools

import numpy as np

_SLACK = 1e-12  # of a squared radius


def smallest_sphere(points: np.ndarray) -> tuple[np.ndarray, float]:
    """The centre and radius, for (3, n) points. Each round adds the farthest point to the few that hold the sphere."""
    origin = points[:, :1].astype(np.float64)
    lifted = np.empty((4, points.shape[1]))
    near = np.subtract(points, origin, out=lifted[:3])
    np.einsum("in,in->n", near, near, out=lifted[3])
    centre, support, last = np.zeros(3), [0], -1.0
    while True:
        distances = np.append(-2 * centre, 1) @ lifted  # squared, and less that of the centre
        farthest = int(distances.argmax())
        reach, held = distances[[farthest, support[0]]] + centre @ centre
        if reach <= held * (1 + _SLACK) or held <= last:
            return centre + origin[:, 0], float(np.sqrt(reach))
        spokes = near.T[support] - near[:, farthest]
        weights = _weights((spokes @ spokes.T).tolist())
        centre, last = near[:, farthest] + np.array(weights) @ spokes, held
        support = [farthest, *itertools.compress(support, weights)]


def _weights(products: list[list[float]]) -> list[float]:
    """The centre of the smallest sphere through the origin and around up to four vectors, as a sum of those.

    `products` holds their inner products. The sphere touches some of them, and its centre lies among these.
    """
    best, count = (np.inf, [0.0] * len(products)), len(products)
    for touching in itertools.chain(*(itertools.combinations(range(count), size) for size in (3, 2, 1))):
        shares = _solved([[products[i][j] for j in touching] for i in touching])
        if shares is None or min(shares) <= 0:
            continue
        pairs = list(zip(touching, shares, strict=True))
        beyond = max(row[i] - 2 * sum(row[j] * share for j, share in pairs) for i, row in enumerate(products))
        best = min(best, (beyond, [dict(pairs).get(i, 0.0) for i in range(count)]))
        if beyond <= _SLACK * products[0][0]:
            break
    return best[1]


def _solved(matrix: list[list[float]]) -> list[float] | None:
    """The x with `matrix @ x = diagonal / 2`. At this size plain Python is quicker than a call of LAPACK."""
    if len(matrix) == 1:
        return [0.5]
    if len(matrix) == 2:
        (a, b), (_, d) = matrix
        volume, scale, shares = a * d - b * b, a * d, [d * (a - b), a * (d - b)]
    else:
        (a, b, c), (_, d, e), (_, _, f) = matrix
        p, q, r, s, t, u = d * f - e * e, c * e - b * f, b * e - c * d, a * f - c * c, b * c - a * e, a * d - b * b
        volume, scale = a * p + b * q + c * r, a * d * f
        shares = [a * p + d * q + f * r, a * q + d * s + f * t, a * r + d * t + f * u]
    return [share / (2 * volume) for share in shares] if volume > 1e-14 * scale else None
