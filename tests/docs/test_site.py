"""Checks the built site. MkDocs itself, in strict mode, checks the links and the anchors."""

import importlib
import re
import subprocess
import sys

import jcaffe
from tests.docs.reader import ROOT


def public_names():
    """Yields the names that the package exports, and those that each of its public modules exports."""
    yield from (f"jcaffe.{name}" for name in jcaffe.__all__ if name not in jcaffe._MODULES)
    for module in (importlib.import_module(f"jcaffe.{name}") for name in jcaffe._MODULES):
        defined = [name for name, each in vars(module).items() if getattr(each, "__module__", "") == module.__name__]
        names = getattr(module, "__all__", defined)
        yield from (f"{module.__name__}.{name}" for name in names if not name.startswith("_"))


def test_the_site_has_every_public_name_and_loads_nothing_from_other_hosts(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--strict", "-d", tmp_path], cwd=ROOT, check=True)
    html = "".join(page.read_text(encoding="utf-8") for page in tmp_path.rglob("*.html"))

    documented = set(re.findall(r'<(?:h\d|code) id="(jcaffe\.[\w.]+)"', html))
    assert set(public_names()) - documented == set()
    assert re.findall(r'<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)="(?:https?:)?//[^"]*', html) == []
