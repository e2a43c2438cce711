"""Stands in for a reader of the manual: sets up the reader's environment, and runs a page in it."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.docs import run_page

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
DEMO = Path("build/demo")  # where `jcaffe demo` writes
TIMEOUT = 600  # seconds


def run(arguments, folder, cache, python=sys.executable):
    """Runs Python in `folder`, with stderr joined to stdout. `cache` takes the place of the user's cache folder.

    JAX has its default settings, except that it sees four CPU devices and no accelerator.
    """
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("JAX_", "XLA_", "PYTEST_"))
    }
    environment |= {
        "PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}",
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "4",
        "XDG_CACHE_HOME": str(cache),
        "MPLBACKEND": "Agg",
        "MPLCONFIGDIR": str(ROOT / "build/docs/matplotlib"),  # its list of fonts takes seconds to make
    }
    return subprocess.run(
        [python, *map(str, arguments)],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        timeout=TIMEOUT,
    )


def run_blocks(page, blocks, folder, cache, python=sys.executable):
    """Runs these blocks of a page, by the rules in `run_page.py`."""
    return run([run_page.__file__, page, "--lines", *(block.line for block in blocks)], folder, cache, python)


def readme_examples():
    """Returns the README's blocks but for its first `sh` block, and the folder in which that block leaves the reader.

    The first `sh` block installs jcaffe and runs the demo, which `checks/wheel.py` checks.
    """
    blocks = run_page.read_blocks(README)
    install = next(block for block in blocks if block.language == "sh")
    blocks.remove(install)
    return blocks, DEMO if re.search(rf"(?m)^[^#\n]*\bcd {DEMO.as_posix()}\b", install.code) else Path()
