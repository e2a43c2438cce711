"""The start-up suite: `jcaffe run` on one image, from the start of the process to its first answer."""

import shutil
import subprocess
import sys
import time
from argparse import Namespace
from pathlib import Path

import jax
import numpy as np

from benchmarks import cases
from benchmarks.processes import Failure, environment
from benchmarks.table import markdown
from jcaffe.data.images import encode_image

HEADING = ["Net", "`import jax`", "First start", "Second start", "Second start, beyond `import jax`"]


def run(options: Namespace, folder: Path) -> str:
    pixels = np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8)
    (folder / "image.jpg").write_bytes(encode_image(pixels, "jpg"))
    rows = [HEADING]
    for net in options.nets or ("resnet50",):
        for case in cases.write(net, [1], folder, training=False):
            command = "-m", "jcaffe", "run", "-model", case["definition"], "-weights", case["weights"], "image.jpg"
            _first_line(("-m", "jcaffe", "run", "--help"), folder)  # for Python's bytecode, which an installer makes
            shutil.rmtree(folder / "cache", ignore_errors=True)
            first, answer = _first_line(command, folder)
            imports, seconds = [], []
            for _ in range(options.rounds or 3):
                imports.append(_first_line(("-c", "import jax; print()"), folder)[0])
                taken, again = _first_line(command, folder)
                seconds.append(taken)
                if again != answer:
                    raise Failure(f"{case['title']}: the first start answers {answer!r}, and a later one {again!r}.")
            times = min(imports), first, min(seconds), min(seconds) - min(imports)
            rows.append([case["title"], *(f"{each:.2f}" for each in times)])
    return f"Seconds, on JAX {jax.__version__}. The first start has an empty cache.\n\n{markdown(rows)}"


def _first_line(arguments: tuple[str, ...], folder: Path) -> tuple[float, bytes]:
    """The seconds until Python prints a line, and all that it prints."""
    settings = environment() | {"JAX_ENABLE_COMPILATION_CACHE": "true", "XDG_CACHE_HOME": str(folder / "cache")}
    settings |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-u", *arguments], cwd=folder, env=settings, stdout=subprocess.PIPE
    ) as child:
        line, seconds = child.stdout.readline(), time.perf_counter() - start
        text = line + child.stdout.read()
    if child.returncode:
        raise Failure(f"python {' '.join(arguments)} ended with the status {child.returncode}.")
    return seconds, text
