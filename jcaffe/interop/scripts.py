"""Runs a user's script as Python itself would, once a drop-in is in place. A package's `__main__.py` is:

install()
run_script("jcaffe.dnn", sys.argv[1:])
"""

import runpy
import sys
from collections.abc import Sequence
from pathlib import Path


def run_script(runner: str, arguments: Sequence[str]) -> None:
    """Runs a script or a module as `__main__`.

    `arguments` are `SCRIPT ...` or `-m MODULE ...`, and `runner` is the module to name in the usage line.

    The script sees its own `sys.argv`, `__name__ == "__main__"` and its folder at the head of `sys.path`. Its
    exceptions and its exit status pass through.
    """
    usage = f"usage: python -m {runner} (SCRIPT | -m MODULE) [ARGUMENT ...]"
    match arguments:
        case ["-h" | "--help", *_]:
            print(usage)
        case ["-m", module, *rest]:
            sys.argv[:] = [module, *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_] if Path(script).exists():
            sys.argv[:] = arguments
            sys.path[: not sys.flags.safe_path] = [str(Path(script).resolve().parent)]  # in place of -m's own entry
            runpy.run_path(script, run_name="__main__")
        case [script, *_] if not script.startswith("-"):
            sys.exit(f"{script}: there is no such script.\n{usage}")
        case _:
            sys.exit(usage)
