"""Defines the errors that jcaffe raises for bad input, and helpers that word their messages."""

import difflib
import os
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class Error(Exception):
    """The base of every error that a bad file, option or array causes."""


class DefinitionError(Error):
    """A net or solver definition cannot be read or built."""


class WeightsError(Error):
    """Weights cannot be read or written, or do not fit the net."""


class DataError(Error):
    """An input, or the file it comes from, does not fit the net."""


@contextmanager
def located(where: object, kind: type[Error] | None = None) -> Iterator[None]:
    """Prefixes the message of any `Error` raised inside with `where`, and converts it to `kind` if one is given."""
    try:
        yield
    except Error as error:
        raise (kind or type(error))(f"{where}: {error}") from error.__cause__


def described(error: Exception) -> str:
    """Describes an exception from a user's code, with the line that raised it, for a message that has no traceback."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__)[1:] if "importlib" not in frame.filename]
    own = [frame for frame in frames if not frame.filename.startswith(os.path.dirname(__file__) + os.sep)]
    return f"{type(error).__name__}: {error}" + "".join(f" ({frame.filename}:{frame.lineno})" for frame in own[:1])


@contextmanager
def memory_errors(where: object, remedy: str) -> Iterator[None]:
    """Turns a lack of memory, on the host or on a device, into a `DataError` that keeps XLA's own words."""
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:  # after a function's first call, JAX raises ValueError
        words = str(error).lower()
        if not (isinstance(error, MemoryError) or "out of memory" in words or "resource_exhausted" in words):
            raise
        raise DataError(f"{where}: memory ran out. {remedy} {error}") from None


def quoted(names: Iterable[object], most: int = 8) -> str:
    """Lists at most `most` names for a message, as in `"a", "b" and 3 more`."""
    shown = [f'"{name}"' for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def advice(**by_interface: str) -> str:
    """Returns the advice that suits the interface through which the user called, or "" if none is given for it.

    The keywords are `python`, `pycaffe`, `dnn`, the name of a command such as `train`, `command` for all the other
    commands, and `otherwise` for every interface that is not named. The call stack tells the interface, so call this
    where the error is raised, on the caller's thread.
    """
    return next((by_interface[name] for name in (*_interface(), "otherwise") if name in by_interface), "")


def _interface() -> tuple[str, ...]:
    """Names the innermost interface on the call stack, the most specific name first."""
    found: tuple[str, ...] = ("python",)
    for frame, _ in traceback.walk_stack(None):
        match frame.f_globals.get("__name__", "").split("."):
            case ["jcaffe", "pycaffe" | "dnn" as drop_in, *_]:
                return (drop_in,)
            case ["jcaffe", "cli", "commands", command]:
                return command, "command"
            case ["jcaffe", "cli", *_]:
                found = ("command",)
    return found


def suggest(name: str, known: Iterable[str]) -> str:
    """Returns ` Did you mean "..."?` if `name` looks like a typo of a known name, and otherwise ""."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = (by_lower_case[each] for each in difflib.get_close_matches(name.lower()[:200], by_lower_case, cutoff=0.5))
    return next((f' Did you mean "{meant}"?' for meant in nearest if _is_typo(name, meant)), "")


def _is_typo(name: str, meant: str) -> bool:
    """Tells whether `name` is `meant` cut short, or with a letter or two wrong.

    Another capital or digit makes another word, as in CReLU, L2Loss and MarginInnerProduct. Case alone does not.
    """
    if len(name) >= 4 and meant.lower().startswith(name.lower()) and meant[len(name) :].islower():
        return True
    if name.isupper() and name[:-1] == meant and name[-1] != meant[-1:]:  # as LSTMP is not LSTM
        return False
    edits = difflib.SequenceMatcher(None, name.lower(), meant.lower()).get_opcodes()
    changes = [(name[i:j], meant[k:m]) for kind, i, j, k, m in edits if kind != "equal"]
    changed = "".join(typed + right for typed, right in changes)
    has_words = not name.isupper() or name[0] != meant[:1]  # unlike the value of an enum
    if any(letter.isdigit() or (has_words and letter.isupper()) for letter in changed):
        return False
    return sum(max(map(len, change)) for change in changes) <= (1 if len(meant) < 4 else 2)
