import tomllib
from pathlib import Path

import pytest

import jcaffe
from jcaffe.cli import main

ROOT = Path(__file__).parent.parent
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]


def test_the_package_has_the_projects_version():
    assert jcaffe.__version__ == VERSION


@pytest.mark.parametrize("flag", ["-version", "--version"])
def test_the_command_prints_the_version(flag, capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main([flag])

    assert capsys.readouterr().out == f"jcaffe version {VERSION}\n"


def test_the_changelog_has_an_entry_for_the_version():
    lines = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8").splitlines()

    assert VERSION in [line.split()[1] for line in lines if line.startswith("## ")]
