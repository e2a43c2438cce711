"""Imports the modules that `-layers` names, which register a user's layers."""

import importlib
import sys
from collections.abc import Iterable
from pathlib import Path

from jcaffe.errors import Error, described


def import_all(names: Iterable[str]) -> None:
    """Imports each `.py` file, or each module as `python -m` would find it. Raises `Error` if one fails."""
    for name in names:
        path = Path(name).absolute()
        is_file = path.suffix == ".py"
        if is_file and not path.is_file():
            raise Error(f"-layers {name}: there is no such file.")
        sys.path.insert(0, folder := str(path.parent if is_file else Path.cwd()))  # for its own imports too
        importlib.invalidate_caches()
        try:
            module = importlib.import_module(path.stem if is_file else name)
        except Exception as error:
            raise Error(f"-layers {name}: {described(error)}") from error
        finally:
            sys.path.remove(folder)
        if is_file and Path(getattr(module, "__file__", None) or "").resolve() != path.resolve():
            raise Error(f'-layers {name}: another module is called "{path.stem}". Rename the file.')
