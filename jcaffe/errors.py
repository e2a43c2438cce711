"""The errors that jcaffe raises for bad input, and helpers for wording them."""

import difflib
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
    """Starts the message of any `Error` raised inside with `where`, and makes it a `kind` if one is given."""
    try:
        yield
    except Error as error:
        raise (kind or type(error))(f"{where}: {error}") from error.__cause__


def quoted(names: Iterable[object], most: int = 8) -> str:
    """`"a", "b" and 3 more`."""
    shown = [f'"{name}"' for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence, with a space before it, that offers the known name nearest to a misspelt one. Empty if none is."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower()[:200], by_lower_case, n=1)
    return f' Did you mean "{by_lower_case[nearest[0]]}"?' if nearest else ""
