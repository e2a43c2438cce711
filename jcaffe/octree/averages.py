"""Averages the points, or the finest nodes, that lie in each node of an octree."""

from typing import Any, NamedTuple

import numpy as np


class Samples(NamedTuple):
    """Points or non-empty nodes, sorted by key. Each array has them along its last axis, or is None."""

    keys: np.ndarray
    positions: Any  # in finest cells
    normals: Any
    features: Any
    labels: Any


def grouped(samples: Samples, levels: int) -> tuple[Samples, np.ndarray]:
    """Merges the samples into their ancestors, `levels` levels up.

    Returns those non-empty nodes, and the index of each one's first sample. Positions and features are averaged,
    normals are summed and normalised, and labels go by majority.
    """
    keys = samples.keys >> 3 * levels if levels else samples.keys
    starts = run_starts(keys)
    sizes = run_lengths(starts, len(keys))

    def mean(values: np.ndarray | None) -> np.ndarray | None:
        return None if values is None else np.add.reduceat(values, starts, axis=1) / sizes.astype(np.float32)

    normals = labels = None
    if samples.normals is not None:
        # Where normals cancel out, a finest node takes its first point's, and any other its last descendant's.
        normals = _mean_normals(samples.normals, starts, starts + sizes - 1 if levels else starts)
    if samples.labels is not None:
        labels = _majority_labels(samples.labels, np.repeat(np.arange(len(starts)), sizes))
    return Samples(keys[starts], mean(samples.positions), normals, mean(samples.features), labels), starts


def run_starts(values: np.ndarray) -> np.ndarray:
    """Returns the index at which each run of equal values starts."""
    is_first = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_first[1:])
    return is_first.nonzero()[0]


def run_lengths(starts: np.ndarray, total: int) -> np.ndarray:
    """Returns the length of each run, from the runs' starts and the total length."""
    return np.concatenate([starts[1:], [total]]) - starts


def _mean_normals(normals: np.ndarray, starts: np.ndarray, fallbacks: np.ndarray) -> np.ndarray:
    sums = np.add.reduceat(normals, starts, axis=1)
    cancelled = np.square(sums).sum(0) < 1e-12
    sums[:, cancelled] = normals[:, fallbacks[cancelled]]
    return sums / (np.sqrt(np.square(sums).sum(0)) + np.float32(1e-30))


def _majority_labels(labels: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Returns each node's most frequent non-negative label: the smaller on a tie, and -1 if there is none."""
    winners, valid = np.full(nodes[-1] + 1, -1, np.float32), labels > -1
    names, numbers = np.unique(np.trunc(labels[valid]), return_inverse=True)
    pairs, votes = np.unique(nodes[valid] * len(names) + numbers, return_counts=True)
    voters, numbers = np.divmod(pairs, max(len(names), 1))
    best = np.lexsort((-votes, voters))[run_starts(voters)]
    winners[voters[best]] = names[numbers[best]]
    return winners
