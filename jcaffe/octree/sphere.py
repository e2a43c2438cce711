"""Finds the smallest sphere that encloses a set of points."""

import itertools
import math
import operator

import numpy as np

_SLACK = 1e-12
_COLUMNS = 2**14


def times(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Returns `matrix @ columns`, in chunks too small for BLAS to start threads, which are far slower on busy cores."""
    result = np.empty((*matrix.shape[:-1], columns.shape[1]), np.float32)
    for start in range(0, columns.shape[1], _COLUMNS):
        np.matmul(matrix, columns[:, start : start + _COLUMNS], out=result[..., start : start + _COLUMNS])
    return result


def smallest_sphere(points: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns the centre and radius of the smallest sphere around (3, n) points.

    Each round adds the farthest point to the support: the few points that determine the sphere.
    """
    origin = points[:, :1]
    scale = float(np.abs(points[:, :: points.shape[1] // 64 + 1] - origin).max()) or 1  # squares must not overflow
    lifted = np.empty((4, points.shape[1]), np.float32)
    near = np.subtract(points, origin, out=lifted[:3])
    near /= scale
    np.einsum("in,in->n", near, near, out=lifted[3])
    centre, support, held, last = np.zeros(3), np.zeros((1, 3)), 0.0, -1.0
    start = origin[:, 0].astype(np.float64)
    while True:
        x, y, z = (-2 * centre).tolist()
        index = times(np.array([x, y, z, 1], np.float32), lifted).argmax()  # only this search is in single precision
        farthest = (points[:, index] - start) / scale
        reach = math.dist(farthest.tolist(), centre.tolist())
        if reach <= held * (1 + _SLACK) or held <= last:
            return centre * scale + start, max(reach, held) * scale
        spokes = support - farthest
        weights = np.array(_weights((spokes @ spokes.T).tolist()))
        away = weights @ spokes
        centre, held, last = farthest + away, math.hypot(*away.tolist()), held
        support = np.concatenate([farthest[None], support[weights > 0]])


def _weights(products: list[list[float]]) -> list[float]:
    """Returns the centre of the smallest sphere through the origin and around up to four vectors, as their weights.

    `products` holds their inner products. The sphere touches some of them, and its centre lies among these.
    """
    best, count = (np.inf, [0.0] * len(products)), len(products)
    for touching in itertools.chain(*(itertools.combinations(range(count), size) for size in (3, 2, 1))):
        shares = _solve([[products[i][j] for j in touching] for i in touching])
        if shares is None or min(shares) <= 0:
            continue
        weights = [0.0] * count
        for index, share in zip(touching, shares, strict=True):
            weights[index] = share
        beyond = max([row[i] - 2 * sum(map(operator.mul, row, weights)) for i, row in enumerate(products)])
        best = min(best, (beyond, weights))
        if beyond <= _SLACK * products[0][0]:
            break
    return best[1]


def _solve(matrix: list[list[float]]) -> list[float] | None:
    """Solves `matrix @ x = diagonal / 2`, or returns None if it is singular. At this size Python beats LAPACK."""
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
