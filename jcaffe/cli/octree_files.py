"""How the verbs for shapes work on many files at once."""

import argparse
import glob
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from jcaffe.cli.converting import with_progress
from jcaffe.data.lists import find_listed, read_list
from jcaffe.data.threads import in_threads
from jcaffe.errors import DataError, located
from jcaffe.octree import files
from jcaffe.octree.building import upright
from jcaffe.octree.tree import Octree


def for_each_file(arguments: argparse.Namespace, kinds: Sequence[str], work: Callable[[str, str], None]) -> None:
    """Calls `work(path, start of its outputs' paths)` in threads. A bad file is reported, and the rest go on."""
    jobs: dict[str, str] = {}
    for path, folder in _named_files(arguments.filenames, kinds):
        stem = str(Path(folder if arguments.output_path == "." else arguments.output_path, Path(path).stem))
        if os.path.realpath(jobs.setdefault(stem, path)) != os.path.realpath(path):
            raise DataError(f"{jobs[stem]} and {path} would be written under one name. Rename one, or take them apart.")
    for folder in {os.path.dirname(stem) for stem in jobs}:
        make_folder(folder)

    def attempt(stem: str) -> DataError | None:
        try:
            work(jobs[stem], stem)
        except DataError as error:
            return error
        return None

    failures, outcomes = 0, in_threads(attempt, jobs, group=1)
    shown = with_progress(outcomes, len(jobs), "file")
    for path, error in zip(jobs.values(), shown, strict=True):
        if error:
            failures += 1
            print(error, file=sys.stderr)
        elif arguments.verbose and shown is outcomes:
            print(f"Processing: {Path(path).stem}")
    if failures:
        raise DataError(f"{failures} of {len(jobs)} files could not be converted.")
    if arguments.verbose:
        print(f"Done: {' '.join(arguments.filenames)}")


def _named_files(names: Sequence[str], kinds: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each file, and the folder of the name that led to it."""
    for name in names:
        folder = name if os.path.isdir(name) else os.path.dirname(name)
        if os.path.isdir(name) or ("*" in name and not os.path.exists(name)):
            matches = glob.glob(os.path.join(glob.escape(name), "*") if folder == name else name)
            if not (found := sorted(each for each in matches if files.kind_of(each) in kinds)):
                raise DataError(f"{name}: there is no .{' or .'.join(kinds)} file here.")
            yield from ((each, os.path.dirname(each)) for each in found)
        elif files.kind_of(name) in files.SHAPE_TYPES:
            yield name, folder
        else:
            yield from ((find_listed(line, [folder]), folder) for _, line in read_list(name))


def make_folder(path: str | Path) -> None:
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(f"{path}: the folder cannot be made: {error.strerror}.") from None


def read_octree(path: str) -> Octree:
    if not isinstance(shape := files.read(path), Octree):
        raise DataError(f"{path}: this is not an octree. Build one from it with `jcaffe octree`.")
    return shape


def write_surfaces(arguments: argparse.Namespace, surface: Callable[[Octree], Any], suffix: str) -> None:
    def work(path: str, stem: str) -> None:
        octree = read_octree(path)
        with located(path):
            shape = upright(surface(octree), arguments.up, back=True)
        write_new(f"{stem}.{suffix}", shape)

    for_each_file(arguments, ["octree"], work)


def write_new(path: str, shape: Any) -> None:
    """Points or a mesh of that name may be someone's only copy."""
    if os.path.exists(path):
        raise DataError(f"{path}: it already exists. Remove it, or give another -output_path.")
    files.write(path, shape)


def write_poses(stem: str, octrees: Sequence[Octree]) -> list[str]:
    """Under the names that O-CNN's builder gives them."""
    paths = [f"{stem}_{each.depth}_{each.header.full_depth}_{pose:03}.octree" for pose, each in enumerate(octrees)]
    for path, octree in zip(paths, octrees, strict=True):
        files.write(path, octree)
    return paths
