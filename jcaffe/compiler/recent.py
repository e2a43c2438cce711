"""Keeps the programs that were used last, as far as there is room."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, Protocol, TypeVar

# For each layer a compiled program keeps some 100 kB and a memory map, and Linux allows a process 65,530 maps.
MOST_LAYERS = 8192
_LIGHTEST, _HEAVIEST = 64, 512  # what one program counts as, so that there is room for 16 to 128


class Kept(Protocol):
    layer_count: int
    used: float  # by `time.monotonic`. Whoever reaches it by another way sets this too


P = TypeVar("P", bound=Kept)


class Recent(Generic[P]):
    """`make`, which threads that ask at the same time call once."""

    def __init__(self, make: Callable[..., P]) -> None:
        self._make, self._lock = make, threading.RLock()
        self.kept: dict[Hashable, P] = {}
        self.made = 0

    def __call__(self, *arguments: Hashable) -> P:
        with self._lock:
            if (found := self.kept.get(arguments)) is None:
                found, self.made = self._make(*arguments), self.made + 1
                while sum(map(_weight, [found, *self.kept.values()])) > MOST_LAYERS:
                    del self.kept[min(self.kept.items(), key=lambda item: item[1].used)[0]]
                self.kept[arguments] = found
            found.used = time.monotonic()
            return found


def _weight(kept: Kept) -> int:
    return min(max(kept.layer_count, _LIGHTEST), _HEAVIEST)
