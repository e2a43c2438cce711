"""Runs every code block of the manual and the README, by the rules in `run_page.py`. `-k NAME` selects a page.

A page starts in a fresh copy of the folder that `jcaffe demo` writes. If `setups/NAME.py` exists, it runs there first,
to make the files that a reader would bring.
"""

import re
from pathlib import Path

import pytest

from tests.docs import reader
from tests.docs.reader import README, ROOT
from tests.docs.run_page import read_blocks

PAGES = [*sorted(ROOT.glob("docs/**/*.md")), ROOT / "CHANGELOG.md"]
SETUPS = Path(__file__).parent / "setups"


def require_success(done):
    print(done.stdout)
    if done.returncode:
        pytest.fail(f"Exit status {done.returncode}, after:\n{done.stdout[-4000:]}", pytrace=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix().removeprefix("docs/"))
def test_every_block_runs(page, request, tmp_path):
    if blocks := read_blocks(page):
        folder, cache = request.getfixturevalue("demo"), tmp_path / "cache"
        if (setup := SETUPS / f"{page.stem}.py").exists():
            # -P keeps the setups off the path, where jax.py would hide JAX.
            require_success(reader.run(["-P", setup], folder, cache))
        require_success(reader.run_blocks(page, blocks, folder, cache))


def test_the_readme_runs(demo, tmp_path):
    blocks, start = reader.readme_examples()

    assert {"python", "sh"} <= {block.language for block in blocks}
    require_success(reader.run_blocks(README, blocks, tmp_path / start, tmp_path / "cache"))


def test_the_examples_in_docstrings_run(demo, tmp_path):
    sources = [path for path in ROOT.glob("jcaffe/**/*.py") if re.search(rb"(?m)^\s*>>> ", path.read_bytes())]
    modules = [".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__") for path in sources]
    script = f"""
import doctest, importlib, sys, jcaffe
flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
modules = map(importlib.import_module, {modules})
sys.exit(any([doctest.testmod(each, extraglobs={{"jcaffe": jcaffe}}, optionflags=flags).failed for each in modules]))
"""
    require_success(reader.run(["-c", script], demo, tmp_path / "cache"))


def test_each_setup_belongs_to_a_page():
    assert {setup.stem for setup in SETUPS.glob("*.py")} <= {page.stem for page in PAGES}
