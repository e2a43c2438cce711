"""Optional dependencies, which are imported on first use."""

import importlib.util
import sys
from typing import Any

from jcaffe.errors import Error


def require(module: str, extra: str) -> Any:
    """Imports `module`, or says which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(f'This needs the module {module}. Install jcaffe with its "{extra}" extra.') from error


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def can_show_progress() -> bool:
    """On a terminal or in a notebook, with tqdm installed."""
    return (sys.stderr.isatty() or "ipykernel" in sys.modules) and is_installed("tqdm")
