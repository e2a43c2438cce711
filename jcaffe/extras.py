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
        package = module.partition(".")[0]
        raise Error(f'This needs the module {package}. Install jcaffe with its "{extra}" extra.') from error


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def can_show_progress() -> bool:
    """With tqdm, on a terminal or in a notebook that has widgets. Without them it would warn at every start."""
    has_widgets = "ipykernel" in sys.modules and is_installed("ipywidgets")
    return (sys.stderr.isatty() or has_widgets) and is_installed("tqdm")
