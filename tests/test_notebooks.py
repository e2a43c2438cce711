"""`make notebooks` runs the notebooks. These tests hold what is stored, and the program that runs them."""

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from notebooks import execute


@pytest.mark.parametrize("path", sorted(execute.FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_listed_and_stored_with_clean_outputs(path):
    assert f"`{path.name}`" in (execute.FOLDER.parent / "docs/notebooks.md").read_text(encoding="utf-8")
    assert list(execute.flaws(nbformat.read(path, as_version=4))) == []


@pytest.mark.parametrize(
    ("count", "stream", "text", "flaw"),
    [
        (2, "stdout", "", "in order"),
        (1, "stderr", "careful", "complains: careful"),
        (1, "stdout", "x" * 2**20, "bytes"),
        (1, "stdout", str(execute.FOLDER), "a path"),
    ],
    ids=["out of order", "warning", "large", "path"],
)
def test_an_output_that_is_unfit_to_keep_is_named(count, stream, text, flaw):
    cell = new_code_cell(execution_count=count, outputs=[new_output("stream", name=stream, text=text)])

    (found,) = execute.flaws(new_notebook(cells=[cell]))

    assert flaw in found


def test_a_failing_cell_fails_the_run_and_leaves_the_file_alone(tmp_path, capsys):
    nbformat.write(new_notebook(cells=[new_code_cell("assert 1 == 2, 'sums'")]), path := tmp_path / "bad.ipynb")
    before = path.read_bytes()

    assert execute.main([path], store=True) == 1

    assert "sums" in capsys.readouterr().out
    assert path.read_bytes() == before
