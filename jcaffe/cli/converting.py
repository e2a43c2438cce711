"""Holds helpers for the commands that make and read databases."""

from collections.abc import Iterable
from typing import TypeVar

from jcaffe.data.convert import chunks
from jcaffe.extras import can_show_progress, require
from jcaffe.formats.database import PendingDatabase, Record

T = TypeVar("T")


def with_progress(items: Iterable[T], total: int | None, unit: str = "record") -> Iterable[T]:
    """Returns the items, wrapped in a progress bar if one can be shown."""
    if not can_show_progress():
        return items
    return require("tqdm.auto", "progress").tqdm(items, total=total, unit=unit, leave=False)


def store(draft: PendingDatabase, records: Iterable[Record], total: int) -> int:
    """Writes the records to a new database, and returns their count. `total` is an estimate for the progress bar."""
    count = 0
    for chunk in chunks(with_progress(records, total)):
        draft.put(chunk)
        count += len(chunk)
    return count
