"""Optional dependencies, which are imported on first use."""

import importlib
from typing import Any

from jcaffe.errors import Error


def require(module: str, extra: str) -> Any:
    """Imports `module`, or says which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(f'This needs the module {module}. Install jcaffe with its "{extra}" extra.') from error
