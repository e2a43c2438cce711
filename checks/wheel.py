"""Builds the wheel, installs it with no extras outside the checkout, and runs the demo and the README's Python."""

import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from tests.docs import reader
from tests.docs.reader import README, ROOT

_SOURCES = ("LICENSE", "README.md", "pyproject.toml")


def main():
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        python = _install(_build(folder), folder / "venv")
        (home := folder / "home").mkdir()
        cache = folder / "cache"

        where = _checked(reader.run(["-c", "import jcaffe; print(jcaffe.__file__)"], home, cache, python))
        if not (package := Path(where.strip()).parent).is_relative_to(folder / "venv"):
            sys.exit(f"Python imported {package}, which is not the installed wheel.")
        if missing := sorted(map(str, _files(ROOT / "jcaffe") - _files(package))):  # py.typed and the schema included
            sys.exit(f"The wheel lacks {', '.join(missing)}.")

        for command in ("--version", "demo"):
            _checked(reader.run([python.with_name("jcaffe"), command], home, cache, python))
        blocks, start = reader.readme_examples()
        examples = [block for block in blocks if block.language == "python" or block.title]
        _checked(reader.run_blocks(README, examples, home / start, cache, python))


def _build(folder):
    """Builds the source distribution from a copy, which no earlier build has left files in, and the wheel from that."""
    source = folder / "source"
    shutil.copytree(ROOT / "jcaffe", source / "jcaffe")
    for name in _SOURCES:
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--quiet", "--outdir", folder, source], cwd=folder, check=True)
    (wheel,) = folder.glob("*.whl")
    return wheel


def _install(wheel, environment):
    """Installs the wheel in a new virtual environment, and returns its Python."""
    venv.create(environment, with_pip=True, symlinks=True)
    python = environment / "bin/python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", wheel], cwd=environment, check=True)
    return python


def _files(package):
    files = (path for path in package.rglob("[!.]*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(package) for path in files}


def _checked(done):
    """Prints a process's output and returns it, or exits if the process failed."""
    print(done.stdout, end="", flush=True)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout


if __name__ == "__main__":
    main()
