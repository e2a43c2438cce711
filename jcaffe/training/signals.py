"""Turns SIGINT, SIGHUP and SIGTERM into requests to the training loop."""

import enum
import logging
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, NoReturn, Self

from jcaffe.errors import DefinitionError, quoted

log = logging.getLogger(__name__)

# A repeat within so many seconds is the same signal: `timeout` sends one to the process and one to its group.
_DEBOUNCE = 0.2
_DATA_TIMEOUT = 1.0  # seconds of waiting for a batch, after which SIGTERM waits no longer


class Request(enum.IntEnum):
    """What a signal asks of the loop. When hosts ask for different things at one step, the highest value wins."""

    NONE = 0
    SNAPSHOT = 1
    STOP = 2  # with a snapshot unless snapshot_after_train is false
    SNAPSHOT_AND_STOP = 3
    TERMINATE = 4  # a snapshot, and then the process dies of SIGTERM


EFFECTS = {"stop": Request.STOP, "snapshot": Request.SNAPSHOT, "none": Request.NONE}


class Signals:
    """A context that records signals as requests, and passes SIGTERM on to the previous handler when it is left.

    A second signal to stop is passed on at once, after a snapshot if the run is only waiting for data. Handlers are
    installed only in the main thread, as Python delivers signals to no other.
    """

    def __init__(self, sigint_effect: str, sighup_effect: str) -> None:
        for effect in (sigint_effect, sighup_effect):
            if effect not in EFFECTS:
                raise DefinitionError(f"A signal's effect is one of {quoted(EFFECTS)}, not {effect!r}.")
        by_name = {"SIGINT": EFFECTS[sigint_effect], "SIGHUP": EFFECTS[sighup_effect], "SIGTERM": Request.TERMINATE}
        self._effects = {getattr(signal, name): effect for name, effect in by_name.items() if hasattr(signal, name)}
        self._before: dict[int, Any] = {}
        self._pending: list[Request] = []
        self._process, self._first_stop = os.getpid(), math.inf
        self._wait: tuple[float, Callable[[], None]] | None = None  # when it began, and what writes a snapshot
        self._reminding = False  # whether the next signal is from `_remind`
        self.terminating = False  # the loop sets it too, when another host has had SIGTERM

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._before = {number: signal.signal(number, self._handle) for number in self._effects}
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if self.terminating and self._before:
            if isinstance(error, Exception):
                log.error("%s", error)  # the process may not live to show it
            self._pass_on(signal.SIGTERM, None)

    @property
    def stopping(self) -> bool:
        """Tells whether a pending request asks the run to stop."""
        return max(self._pending, default=Request.NONE) >= Request.STOP

    def take(self) -> Request:
        """Returns the strongest request since the last call, and clears the pending ones."""
        pending, self._pending = self._pending, []
        if Request.SNAPSHOT in pending and Request.STOP in pending:
            pending.append(Request.SNAPSHOT_AND_STOP)
        return max(pending, default=Request.NONE)

    @contextmanager
    def waiting(self, save: Callable[[], None]) -> Iterator[None]:
        """Marks a wait for data. If a signal or the iterator itself ends the program there, `save` is called first."""
        self._wait = time.monotonic(), save
        try:
            yield
        except (KeyboardInterrupt, SystemExit):  # from the user's iterator, unless the handler has just saved
            if self._wait:
                self._wait = None
                save()
            raise
        finally:
            self._wait = None

    def _handle(self, number: int, frame: FrameType | None) -> None:
        effect, now = self._effects[number], time.monotonic()
        if os.getpid() != self._process:  # a worker that the user's iterator has forked, and now ends
            if effect is Request.TERMINATE:
                self._pass_on(number, frame)
            return
        is_reminder, self._reminding = self._reminding, False
        if is_reminder and not self._wait:  # the batch has come after all
            return
        self._pending.append(effect)
        if effect < Request.STOP:
            return
        self.terminating |= effect is Request.TERMINATE
        since_first, self._first_stop = now - self._first_stop, min(now, self._first_stop)
        if self._wait and (since_first >= 0 or (self.terminating and now - self._wait[0] > _DATA_TIMEOUT)):
            (_, save), self._wait = self._wait, None
            save()
        elif since_first < _DEBOUNCE:
            if self._wait and self.terminating:
                timer = threading.Timer(_DATA_TIMEOUT, self._remind, [self._wait])
                timer.daemon = True
                timer.start()
            return
        self.terminating &= number != signal.SIGTERM  # so that it is passed on once
        self._pass_on(number, frame)

    def _remind(self, wait: object) -> None:
        """Repeats SIGTERM if this wait for data still lasts, as a scheduler's next signal would be SIGKILL."""
        if self._wait is wait and os.name != "nt":
            self._reminding = True
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def _pass_on(self, number: int, frame: FrameType | None) -> None:
        """Does what the signal would have done without the run: calls the program's own handler, or ends it."""
        if callable(handler := self._before[number]):
            handler(number, frame)
        else:
            die_of(number)


def die_of(number: int) -> NoReturn:
    """Ends the process by this signal, so that its parent sees why."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):  # it may be closed, or in the middle of a write
            stream.flush()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # the first process of a container ignores signals that it does not handle
