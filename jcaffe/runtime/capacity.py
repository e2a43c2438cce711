"""Chooses capacities for blobs whose sizes depend on the data, such as the levels of an octree.

A capacity decides only how much padding there is, and so which program runs. No result depends on it.
"""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from jcaffe import plugins
from jcaffe.jax_internals import is_traced
from jcaffe.layers.call import DEFAULT_CAPACITY, Capacity, Check
from jcaffe.runtime.calls import Inputs, as_blobs

T = TypeVar("T")

_FIRST_WINDOW = 16  # runs
_DEVIATIONS = 3  # of capacity above the mean. A batch that needs more runs again, at the default capacity
_WORTHWHILE = 0.85  # new estimates must bring the rows down to this share, as they cost a compilation


class CapacityPlanner:
    """Remembers the capacities that a model or a solver has needed, so that it seldom compiles. It is thread-safe."""

    def __init__(self) -> None:
        self._buckets: dict[plugins.Plugin, Any] = {}
        self._capacity, self._estimator, self._lock = DEFAULT_CAPACITY, CapacityEstimator(), threading.Lock()

    def pad(self, inputs: Inputs, parts: int = 1) -> Inputs:
        """Converts the inputs, and cuts octrees into so many equal parts, at a capacity that has been compiled for."""

        def pad(blob: Any) -> Any:
            if not isinstance(blob, plugins.StructuredBlob):
                return blob
            return (plugin := plugins.owner(blob)).shard(blob, parts, self._buckets_of(plugin))

        inputs = as_blobs(inputs)
        return {name: pad(blob) for name, blob in inputs.items()} if isinstance(inputs, dict) else pad(inputs)

    def align(self, blobs: Sequence[plugins.StructuredBlob]) -> list[plugins.StructuredBlob]:
        """Pads the octrees of several devices to one capacity that has been compiled for."""
        return (plugin := plugins.owner(blobs[0])).align(blobs, self._buckets_of(plugin))

    def retry(self, run: Callable[[Capacity], T], checks_of: Callable[[T], Mapping[str, Check]]) -> T:
        """Calls `run`, and retries with a larger capacity while a layer overflows.

        Under `jit` an overflow cannot be seen, so the estimates are not used.
        """
        capacity, spent = self._capacity, 0.0
        while True:
            result = run(capacity)
            demands = [check.demand for check in checks_of(result).values() if check.demand is not None]
            if not demands:
                return result
            if is_traced(demands):
                return run(Capacity(capacity.factor)) if capacity.estimates else result
            rows, needed, groups, samples = np.array([np.reshape(np.asarray(x), (-1, 4)).max(0) for x in demands]).T
            spent += (rows / samples).sum()
            if (needed <= rows).all():
                self._note({int(group): float((needed / samples)[groups == group].max()) for group in groups}, spent)
                return result
            growth = 1 if capacity.estimates else 2 ** math.ceil(math.log2((needed / rows).max()))
            with self._lock:  # threads that overflow together ask for the same factor, and do not multiply it
                self._capacity = self._capacity._replace(factor=max(self._capacity.factor, capacity.factor * growth))
                capacity = Capacity(self._capacity.factor)

    def _note(self, needed: dict[int, float], spent: float) -> None:
        with self._lock:
            if estimates := self._estimator.add(needed, spent):
                self._capacity = self._capacity._replace(estimates=estimates)

    def _buckets_of(self, plugin: plugins.Plugin) -> Any:
        return self._buckets.get(plugin) or self._buckets.setdefault(plugin, plugin.capacity_buckets())


class CapacityEstimator:
    """Learns from a net's runs how many rows its growing layers need.

    Each window of runs is twice as long as the last, so that a decoder that is still learning seldom compiles again.
    """

    def __init__(self) -> None:
        self._window, self._spent = _FIRST_WINDOW, 0.0
        self._runs: list[dict[int, float]] = []

    def add(self, needed: dict[int, float], spent: float) -> tuple[tuple[int, float], ...]:
        """Records a run, and returns new `Capacity.estimates` if a window ends and they would save enough.

        The run needed so many rows in each group, and computed `spent` rows in all its tries. Both are per sample.
        """
        self._runs.append(needed)
        self._spent += spent
        if len(self._runs) < self._window:
            return ()
        groups = sorted(set().union(*self._runs))
        runs = np.array([[run.get(group, 0) for group in groups] for run in self._runs])
        rows = np.maximum(runs.max(0), runs.mean(0) + _DEVIATIONS * runs.std(0))
        is_worthwhile = rows.sum() * len(runs) < _WORTHWHILE * self._spent
        self._window, self._spent, self._runs = 2 * self._window, 0.0, []
        return tuple(zip(groups, rows.tolist(), strict=True)) if is_worthwhile else ()
