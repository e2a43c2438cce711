"""Imports optional dependencies on first use."""

import importlib.util
import sys
from typing import Any

from jcaffe.errors import Error


def require(module: str, extra: str) -> Any:
    """Imports and returns `module`. If it is missing, raises an `Error` that names the `extra` to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise Error(f'This needs the module {package}. Install jcaffe with its "{extra}" extra.') from error


def is_installed(module: str) -> bool:
    """Tells whether a module is installed, without importing it."""
    return importlib.util.find_spec(module) is not None


def can_show_progress() -> bool:
    """Tells whether tqdm is installed and has a terminal or a notebook with widgets. Without widgets it warns."""
    has_widgets = "ipykernel" in sys.modules and is_installed("ipywidgets")
    return (sys.stderr.isatty() or has_widgets) and is_installed("tqdm")
