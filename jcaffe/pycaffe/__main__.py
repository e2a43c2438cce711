"""Implements `python -m jcaffe.pycaffe SCRIPT`, which runs a script with `import caffe` pointed at jcaffe."""

import importlib
import pkgutil
import sys
from contextlib import suppress

from jcaffe import pycaffe
from jcaffe.interop.scripts import run_script
from jcaffe.pycaffe.python_layer import Finder


def main() -> None:
    """Registers this package and its submodules as `caffe`, and runs the script.

    An entry in `sys.modules` comes before any search, so nothing that the script does to `sys.path` matters.
    """
    sys.modules["caffe"] = pycaffe
    for _, name, _ in pkgutil.walk_packages(pycaffe.__path__, f"{pycaffe.__name__}."):
        if not name.endswith(".__main__"):
            sys.modules[name.replace(pycaffe.__name__, "caffe")] = importlib.import_module(name)
    with suppress(ImportError):  # `import caffe` does, and so py-faster-rcnn gets away with `import PIL`
        importlib.import_module("PIL.Image")
    Finder.imports = True
    run_script(pycaffe.__name__, sys.argv[1:])


if __name__ == "__main__":
    main()
