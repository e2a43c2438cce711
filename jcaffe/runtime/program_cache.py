"""Keeps compiled programs, and all that is derived from them, under one budget for the whole process."""

import itertools
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

BUDGET = 8192
"""In layers. For each a compiled program keeps some 100 kB and a memory map, and Linux allows a process 65,530 maps."""


class Cached(Protocol):
    @property
    def cost(self) -> int:
        """Gives its share of the budget."""


T = TypeVar("T", bound=Cached)


@dataclass
class _Entry:
    value: Any = None  # None while it is being made
    used: int = 0
    making: threading.RLock = field(default_factory=threading.RLock)


class ProgramCache:
    """A cache that evicts the entries which were used longest ago. Any number of threads may use it at once."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        self._lock, self._clock = threading.Lock(), itertools.count()

    def get(self, key: Any, make: Callable[[], T]) -> T:
        """Returns the value for a key, and calls `make` if there is none. Only callers with that key wait for it."""
        if (entry := self._entries.get(key)) is None:
            with self._lock:
                entry = self._entries.setdefault(key, _Entry())
        entry.used = next(self._clock)
        if entry.value is None:
            with entry.making:
                try:
                    entry.value = entry.value or make()
                finally:
                    self._update(key, entry)
        return entry.value

    def clear(self) -> None:
        """Evicts every entry."""
        with self._lock:
            self._entries.clear()

    def _update(self, key: Hashable, newest: _Entry) -> None:
        """Forgets an entry that could not be made, or else evicts others until the rest fit the budget."""
        with self._lock:
            if newest.value is None:
                self._entries.pop(key, None)
                return
            self._entries[key], newest.used, left = newest, next(self._clock), BUDGET
            for other, entry in sorted(self._entries.items(), key=lambda item: -item[1].used):
                left -= entry.value.cost if entry.value else 0
                if left < 0 and entry.value and entry is not newest:
                    del self._entries[other]


programs = ProgramCache()
