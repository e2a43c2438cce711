"""Shortens the manual's long runs, by editing the copies of `configs/` and `examples/` in which a page runs."""

import re
from pathlib import Path


def edit(path, pattern, replacement):
    """Replaces each match of the pattern in a file, which must have one."""
    text, count = re.subn(pattern, replacement, Path(path).read_text())
    assert count, f"{path} has no {pattern}"
    Path(path).write_text(text)


def last_snapshot(config):
    """Returns the path of the weights that a config's solver writes at its end."""
    solver = Path(f"configs/{config}/solver.prototxt").read_text()
    prefix, iterations = re.search(r'snapshot_prefix: "(.*)"', solver)[1], re.search(r"max_iter: (\d+)", solver)[1]
    return Path(f"{prefix}_iter_{iterations}.caffemodel")


def training(config):
    """Makes a config train for two small batches. The name of the full run's weights becomes a link to the result."""
    full, solver = last_snapshot(config), f"configs/{config}/solver.prototxt"
    edit(f"configs/{config}/net.prototxt", r"batch_size: \d+", "batch_size: 4")
    edit(solver, r"(max_iter|test_interval): \d+", r"\1: 2")
    edit(solver, r"test_iter: \d+", "test_iter: 1")
    edit(solver, r'(snapshot_prefix: ".*)"', r'\1_short"')
    full.parent.mkdir(parents=True, exist_ok=True)
    full.symlink_to(last_snapshot(config).name)


def example(name, train, test):
    """Makes an example program generate so many samples."""
    edit(f"examples/{name}.py", r"train: int = \d+, test: int = \d+", f"train: int = {train}, test: int = {test}")
