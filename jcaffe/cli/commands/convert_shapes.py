"""Turn class folders of meshes or points into octrees, lists and databases for training and testing."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from jcaffe.cli import flags, octree_files, octree_flags
from jcaffe.cli.converting import with_progress
from jcaffe.cli.flags import flag, switch
from jcaffe.cli.octree_databases import store_octrees
from jcaffe.data.lists import SPLITS, class_folders, has_splits
from jcaffe.data.threads import thread_map
from jcaffe.errors import DataError, located
from jcaffe.formats.files import replacing
from jcaffe.octree import read
from jcaffe.octree.building import Options, poses
from jcaffe.octree.meshes import MESH_TYPES


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("root", metavar="ROOTFOLDER", help="holds CLASS/train/ and CLASS/test/, the reverse, or CLASS/")
    parser.add_argument("target", metavar="FOLDER", help="the folder to make")
    octree_flags.declare_up(parser, required=True)
    flag(parser, "rot_num", "how many poses about the up axis; 12 unless given", type=flags.positive, default=12)
    octree_flags.declare_builder(parser)
    flags.declare_backend(parser)
    flag(parser, "seed", "the seed of the training set's shuffle; 0 unless given", type=int, default=0)
    switch(parser, "skip_unreadable", "leave out damaged files")


def main(arguments: argparse.Namespace) -> None:
    options, target = Options(axis="z", **octree_flags.builder_options(arguments)), Path(arguments.target)
    classes, found = class_folders(arguments.root, {f".{kind}" for kind in ("points", *MESH_TYPES)}, "meshes or points")
    if target.exists() and (not target.is_dir() or any(each.name != "octrees" for each in target.iterdir())):
        raise DataError(f"{target}: it already exists. Remove it, or choose another name.")
    stems: dict[str, str] = {}
    for name, _ in found:
        if (twin := stems.setdefault(os.path.splitext(name)[0], name)) != name:
            raise DataError(f"{arguments.root}: {twin} and {name} differ only in their endings. Keep one of them.")
    split_folders = slice(1) if has_splits(arguments.root) else slice(1, -1)  # the folders that may name a split

    def work(name: str) -> list[str] | DataError:
        stem = target / "octrees" / os.path.splitext(name)[0]
        try:
            geometry = read(path := Path(arguments.root, name))
            with located(path):
                octrees = poses(geometry, options, arguments.rot_num, arguments.up)
        except DataError as error:
            return error
        octree_files.make_folder(stem.parent)
        return [
            Path(each).relative_to(target / "octrees").as_posix()
            for each in octree_files.write_poses(str(stem), octrees)
        ]

    splits: dict[str, list[tuple[str, int]]] = {}
    outcomes = with_progress(thread_map(work, [name for name, _ in found], group=1), len(found), "object")
    for (name, label), outcome in zip(found, outcomes, strict=True):
        if not isinstance(outcome, DataError):
            split = next(filter(None, (SPLITS.get(part.lower()) for part in Path(name).parts[split_folders])), "train")
            splits.setdefault(split, []).extend((each, label) for each in outcome)
        elif arguments.skip_unreadable:
            print(f"Skipped {outcome}", file=sys.stderr)
        else:
            raise DataError(f"{outcome} To leave such files out, give -skip_unreadable.")
    if not splits:
        raise DataError(f"{arguments.root}: none of the files can be read.")

    _write_lines(target / "classes.txt", classes)
    for split, listed in splits.items():
        _write_lines(target / f"{split}.txt", [f"{name} {label}" for name, label in listed])
        database, seed = target / f"{split}_{arguments.backend}", arguments.seed if split == "train" else None
        store_octrees(str(target / "octrees"), listed, str(database), arguments.backend, seed)
        print(f"{database}: {len(listed)} octrees of {len(listed) // arguments.rot_num} objects.")
    print(f"The names of the {len(classes)} classes are in {target / 'classes.txt'}.")


def _write_lines(path: Path, lines: Sequence[str]) -> None:
    with replacing(path, DataError) as draft:
        draft.write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))
