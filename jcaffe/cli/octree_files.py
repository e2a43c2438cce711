"""Reads and writes files for the commands that convert many meshes, point clouds or octrees at once."""

import argparse
import glob
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from jcaffe.cli.converting import with_progress
from jcaffe.data.lists import find_listed, read_list
from jcaffe.data.threads import thread_map
from jcaffe.errors import DataError, located
from jcaffe.octree import files
from jcaffe.octree.building import upright
from jcaffe.octree.tree import Octree


def for_each_file(arguments: argparse.Namespace, kinds: Sequence[str], work: Callable[[str, str], None]) -> None:
    """Calls `work(path, stem)` in threads for each file that `-filenames` names.

    `stem` is the path of the file's outputs without their ending. `kinds` are the endings to look for in a folder. A
    bad file is reported and the others go on; `DataError` is then raised at the end.
    """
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

    failures, outcomes = 0, thread_map(attempt, jobs, group=1)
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
    """Yields each file that the names stand for, with the folder of the name that led to it.

    A name is a folder, a pattern with `*`, a 3-D file, or a text file that lists such files.
    """
    for name in names:
        folder = name if os.path.isdir(name) else os.path.dirname(name)
        if os.path.isdir(name) or ("*" in name and not os.path.exists(name)):
            matches = glob.glob(os.path.join(glob.escape(name), "*") if folder == name else name)
            if not (found := sorted(each for each in matches if files.kind_of(each) in kinds)):
                raise DataError(f"{name}: there is no .{' or .'.join(kinds)} file here.")
            yield from ((each, os.path.dirname(each)) for each in found)
        elif files.kind_of(name) in files.GEOMETRY_TYPES:
            yield name, folder
        else:
            yield from ((find_listed(line, [folder]), folder) for _, line in read_list(name))


def make_folder(path: str | Path) -> None:
    """Creates a folder and its parents, or raises `DataError`."""
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(f"{path}: the folder cannot be made: {error.strerror}.") from None


def read_octree(path: str) -> Octree:
    """Reads an octree file. Raises `DataError` if the file holds anything else."""
    if not isinstance(octree := files.read(path), Octree):
        raise DataError(f"{path}: this is not an octree. Build one from it with `jcaffe octree`.")
    return octree


def write_surfaces(arguments: argparse.Namespace, surface: Callable[[Octree], Any], suffix: str) -> None:
    """Converts each octree file with `surface` to points or a mesh, and writes that with the ending `suffix`."""

    def work(path: str, stem: str) -> None:
        octree = read_octree(path)
        with located(path):
            geometry = upright(surface(octree), arguments.up, back=True)
        write_new(f"{stem}.{suffix}", geometry)

    for_each_file(arguments, ["octree"], work)


def write_new(path: str, geometry: Any) -> None:
    """Writes points or a mesh. Raises `DataError` if the file exists, as it may be someone's only copy."""
    if os.path.exists(path):
        raise DataError(f"{path}: it already exists. Remove it, or give another -output_path.")
    files.write(path, geometry)


def write_poses(stem: str, octrees: Sequence[Octree]) -> list[str]:
    """Writes an object's octrees, one for each pose, under the names that O-CNN gives them. Returns the paths."""
    paths = [f"{stem}_{each.depth}_{each.header.full_depth}_{pose:03}.octree" for pose, each in enumerate(octrees)]
    for path, octree in zip(paths, octrees, strict=True):
        files.write(path, octree)
    return paths
