"""The pages that list what there is."""

import pkgutil
from pathlib import Path

from jcaffe.cli import commands
from jcaffe.view import catalogue

DOCS = Path(__file__).parents[2] / "docs"


def test_the_page_of_layers_is_current():
    written = (DOCS / "layers.md").read_text("utf-8")

    assert written == catalogue.page(), "Run: python -m jcaffe.view.catalogue docs/layers.md"
    assert "| `ReLU` | 1 | 1 |" in written


def test_the_page_of_commands_lists_every_command():
    table = (DOCS / "commands.md").read_text("utf-8").partition("\n## All commands\n")[2]

    assert [each.name for each in pkgutil.iter_modules(commands.__path__) if f"`{each.name}`" not in table] == []
