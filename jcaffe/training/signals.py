"""What SIGINT, SIGHUP and SIGTERM ask of a run."""

import enum
import signal
import threading
from typing import Any, Self

from jcaffe.errors import DefinitionError, quoted


class Request(enum.IntEnum):
    """When hosts ask for different things at one step, the highest wins."""

    NONE = 0
    SNAPSHOT = 1
    STOP = 2  # with a snapshot unless snapshot_after_train is false
    SNAPSHOT_AND_STOP = 3


EFFECTS = {"stop": Request.STOP, "snapshot": Request.SNAPSHOT, "none": Request.NONE}


class Signals:
    """Notes requests while it is entered. Python delivers signals to the main thread alone."""

    def __init__(self, sigint_effect: str, sighup_effect: str) -> None:
        for effect in (sigint_effect, sighup_effect):
            if effect not in EFFECTS:
                raise DefinitionError(f"A signal's effect is one of {quoted(EFFECTS)}, not {effect!r}.")
        by_name = {
            "SIGINT": EFFECTS[sigint_effect],
            "SIGHUP": EFFECTS[sighup_effect],
            "SIGTERM": Request.SNAPSHOT_AND_STOP,
        }
        self._effects = {getattr(signal, name): effect for name, effect in by_name.items() if hasattr(signal, name)}
        self._before: dict[int, Any] = {}
        self._pending: list[Request] = []

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._before = {number: signal.signal(number, self._note) for number in self._effects}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @property
    def stopping(self) -> bool:
        return max(self._pending, default=Request.NONE) >= Request.STOP

    def take(self) -> Request:
        """What has been asked since the last call."""
        pending, self._pending = self._pending, []
        if Request.SNAPSHOT in pending and Request.STOP in pending:
            return Request.SNAPSHOT_AND_STOP
        return max(pending, default=Request.NONE)

    def _note(self, number: int, _: object) -> None:
        self._pending.append(self._effects[number])
