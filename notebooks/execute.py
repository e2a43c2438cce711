"""Runs notebooks from top to bottom, and fails if a cell does."""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import nbclient
import nbformat
from nbclient.exceptions import CellExecutionError
from traitlets.config import Config

FOLDER = Path(__file__).resolve().parent
LARGEST = 2**20  # bytes
WIDGET = "application/vnd.jupyter.widget-view+json"
ENCRYPTED = Config({"KernelManager": {"transport_encryption": "auto"}})  # or each kernel warns that it is not


def flaws(notebook: nbformat.NotebookNode) -> Iterator[str]:
    """What would spoil it for someone who reads it in a browser."""
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    if [cell.execution_count for cell in cells] != list(range(1, len(cells) + 1)):
        yield "its cells were not run once each, in order"
    for cell in cells:
        for output in cell.outputs:
            if output.output_type == "error" or output.get("name") == "stderr":
                yield f"cell {cell.execution_count} complains: {output.get('text') or output.get('evalue')}"
    text = nbformat.writes(notebook)
    if len(text) > LARGEST:
        yield f"it takes {len(text):,} bytes, which is over {LARGEST:,}"
    if str(FOLDER) in text or "site-packages" in text:
        yield "it shows a path of this machine"


def execute(path: Path, store: bool) -> list[str]:
    """What went wrong. Outputs are stored only if they have no flaws."""
    notebook = nbformat.read(path, as_version=4)
    options = {"record_timing": False, "store_widget_state": False, "coalesce_streams": True, "config": ENCRYPTED}
    try:
        nbclient.execute(notebook, cwd=str(path.parent), **options)
    except CellExecutionError as error:
        return [str(error)]
    for cell in notebook.cells:
        if cell.cell_type == "code":  # a progress bar would be stored as it was at its start
            cell.outputs = [output for output in cell.outputs if WIDGET not in output.get("data", ())]
    found = list(flaws(notebook)) if store else []
    if store and not found:
        nbformat.write(notebook, path)
    return found


def main(notebooks: list[Path], store: bool) -> int:
    failures = 0
    for path in notebooks or sorted(FOLDER.glob("*.ipynb")):
        began = time.perf_counter()
        found = execute(path, store)
        print(f"{path.name}: {'FAILED' if found else 'passed'} in {time.perf_counter() - began:.0f} s", flush=True)
        for flaw in found:
            print(f"  {flaw}", flush=True)
        failures += bool(found)
    return min(failures, 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="all in this folder unless given")
    parser.add_argument("--store", action="store_true", help="keep the new outputs in the files")
    sys.exit(main(**vars(parser.parse_args())))
