"""What the verbs for shapes share: the flags of O-CNN's tools, and work on many files at once."""

import argparse
import glob
import os
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from jcaffe.cli.converting import store, with_progress
from jcaffe.cli.flags import flag
from jcaffe.data.convert import record_key
from jcaffe.data.lists import find_listed, read_list, under
from jcaffe.data.octree_feeds import octree_record
from jcaffe.data.threads import in_threads
from jcaffe.errors import DataError, located
from jcaffe.formats.database import Record, new_database
from jcaffe.formats.files import read_bytes
from jcaffe.octree import files
from jcaffe.octree.batching import difference
from jcaffe.octree.building import AXES, Options
from jcaffe.octree.encoding import MAGIC, octree_bytes, parse_octree
from jcaffe.octree.tree import Octree

_BUILDER_HELP = {
    "depth": "the finest level",
    "full_depth": "the levels down to this one hold all their nodes",
    "offset": "how many finest cells each point moves along its normal",
    "node_dis": "add each node's displacement to its feature",
    "node_feature": "store features on every level",
    "split_label": "store whether each node is empty, split or pruned",
    "adaptive": "prune nodes whose surface is nearly flat",
    "adp_depth": "the first level that is pruned",
    "th_distance": "the largest distance error of a pruned node",
    "th_normal": "the largest normal error of a pruned node",
    "key2xyz": "store keys as x, y and z bytes",
    "save_pts": "add the mean of each node's points to its feature",
    "extrapolate": "not supported",
}
_TRUTHS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def truth(parser: argparse.ArgumentParser, name: str, help: str, default: bool | None = None) -> None:
    """A boolean as O-CNN's tools spell it, `--name 1`, or as `--name` and `--noname`."""
    flag(parser, name, help, nargs="?", const=True, default=default, type=_truth, metavar="0|1")
    flag(parser, f"no{name}", argparse.SUPPRESS, dest=name, action="store_const", const=False)


def _truth(text: str) -> bool:
    if text.lower() not in _TRUTHS:
        raise argparse.ArgumentTypeError(f"{text!r} is not 0 or 1")
    return _TRUTHS[text.lower()]


def declare_builder(parser: argparse.ArgumentParser, otherwise: str = "") -> None:
    """Flags that are not given are None. `otherwise` tells the user what then applies, if not the default."""
    for option in fields(Options):
        if isinstance(option.default, bool):
            truth(parser, option.name, _BUILDER_HELP[option.name])
        elif option.name in _BUILDER_HELP:
            help = f"{_BUILDER_HELP[option.name]}; {option.default} unless given{otherwise}"
            flag(parser, option.name, help, type=type(option.default))


def builder_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in _BUILDER_HELP if (value := getattr(arguments, name)) is not None}


def declare_up(parser: argparse.ArgumentParser, required: bool) -> None:
    help = "the axis that points up in the files: z for ModelNet, y for ShapeNet. Shapes are turned to stand along z"
    parser.add_argument("-up", "--up", "-axis", "--axis", help=help, type=str.lower, choices=AXES, required=required)


def declare_files(parser: argparse.ArgumentParser) -> None:
    help = "text files with a name on each line, or the files themselves, or folders of them"
    flag(parser, "filenames", help, nargs="+", required=True, metavar="FILE")
    flag(parser, "output_path", "the folder to write to; by default that of the list or file", default=".")
    truth(parser, "verbose", "name each file when it is done; on unless given", default=True)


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
            shape = surface(octree)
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


def store_octrees(root: str, listed: Sequence[tuple[str, int]], target: str, backend: str, seed: int | None) -> None:
    """Makes a database of the files with these names and labels. They are shuffled unless `seed` is None."""
    listed = list(listed) if seed is None else random.Random(seed).sample(listed, len(listed))
    first = read_octree(under(root, listed[0][0]))

    def record(number: int) -> Record:
        name, label = listed[number]
        contents = read_bytes(path := under(root, name), DataError)
        with located(path):
            if mismatch := difference(octree := parse_octree(contents), first):
                raise DataError(f"the octree {mismatch}")
        contents = contents if contents.startswith(MAGIC) else octree_bytes(octree)  # O-CNN reads no older form
        return record_key(number, name), octree_record(contents, label)

    with new_database(target, backend) as draft:
        store(draft, in_threads(record, range(len(listed))), len(listed))
