"""Make a database from a list of images and labels, or from a folder of class folders."""

import argparse
import os
import random
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from jcaffe.cli import flags
from jcaffe.cli.converting import store
from jcaffe.cli.flags import flag, switch
from jcaffe.data.convert import ImageConverter, record_key
from jcaffe.data.lists import CLASS_NAMES, read_class_folders, read_class_names, read_image_list, under
from jcaffe.data.threads import decoder_count, mean_file_size, thread_map
from jcaffe.errors import DataError, Error
from jcaffe.formats import files
from jcaffe.formats.database import Record, new_database
from jcaffe.limits import Shape

_FEW_IMAGES = 200  # are resized sooner than the kernel that resizes is compiled


class ListedImage(NamedTuple):
    name: str
    label: int
    where: str  # the start of an error's message


def declare(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [FLAGS] ROOTFOLDER/ [LISTFILE] DB_NAME"
    parser.add_argument("root", metavar="ROOTFOLDER/", help="where the listed names start, or the class folders lie")
    parser.add_argument("second", metavar="LISTFILE", help="an image and a label on each line; omit for class folders")
    # With nargs="?", argparse would refuse a flag before the last argument.
    parser.add_argument("third", metavar="DB_NAME", help="the folder to make").required = False
    flags.declare_backend(parser)
    flag(parser, "labels", f"the class names in order, such as another database's {CLASS_NAMES}", metavar="FILE")
    switch(parser, "gray", "store one channel")
    switch(parser, "shuffle", "mix the images; class folders are mixed unless -noshuffle is given", default=None)
    flag(parser, "seed", "the seed of the shuffle; 0 unless given", type=int, default=0)
    flag(parser, "resize_height", "the height to resize to", type=int, default=0)
    flag(parser, "resize_width", "the width to resize to", type=int, default=0)
    switch(parser, "check_size", "refuse images of differing sizes")
    switch(parser, "encoded", "store compressed files, not pixels")
    flag(parser, "encode_type", "such as png or jpg; implies -encoded", default="")
    switch(parser, "skip_unreadable", "leave out missing and damaged images, as Caffe does")


def main(arguments: argparse.Namespace) -> None:
    size = arguments.resize_height, arguments.resize_width
    if (min(size) > 0) != (max(size) > 0):
        raise Error("Give both -resize_height and -resize_width, or neither.")
    packing = ImageConverter(
        not arguments.gray, size if min(size) > 0 else None, arguments.encoded, arguments.encode_type
    )

    classes = read_class_names(arguments.labels) if arguments.labels else []
    if has_folders := arguments.third is None:
        classes[1:] = filter(None, classes[1:])  # a blank first line is a background that has no name
        target, (classes, found) = arguments.second, read_class_folders(arguments.root, classes)
        images = [ListedImage(name, label, "") for name, label in found]
    else:
        target, images = arguments.third, _from_list(arguments.second, classes)
    # A Data layer never shuffles, and a net cannot learn from one class after another.
    if has_folders if arguments.shuffle is None else arguments.shuffle:
        random.Random(arguments.seed).shuffle(images)

    print(f"A total of {len(images)} images.")
    with new_database(target, arguments.backend) as draft:
        if not (count := store(draft, _records(images, packing, arguments), len(images))):
            raise DataError(f"None of the images can be read. Check that {arguments.root} is their root folder.")
        if classes:
            with files.replacing(draft.folder / CLASS_NAMES, DataError) as names:
                names.write_bytes(os.fsencode("".join(f"{name}\n" for name in classes)))
    print(f"Processed {count} files.")
    if classes:
        print(f"The names of the {len(classes)} classes are in {os.path.join(target, CLASS_NAMES)}.")


def _from_list(path: str, classes: list[str]) -> list[ListedImage]:
    images = [ListedImage(name, label, f"{path}:{line}: ") for line, name, label in read_image_list(path)]
    for _, label, where in images:
        if classes and label >= len(classes):
            raise DataError(f"{where}the label is {label}, but -labels names only the classes 0 to {len(classes) - 1}.")
    return images


def _records(images: Sequence[ListedImage], packing: ImageConverter, arguments: argparse.Namespace) -> Iterator[Record]:
    def pack(image: ListedImage) -> tuple[bytes, Shape] | DataError:
        try:
            return packing(under(arguments.root, image.name), image.label)
        except DataError as error:
            return error

    packing = replace(packing, by_kernel=len(images) > _FEW_IMAGES)
    size = mean_file_size(under(arguments.root, image.name) for image in images)
    results, first = (thread_map if decoder_count(size) > 1 else map)(pack, images), None
    for number, ((name, _, where), packed) in enumerate(zip(images, results, strict=True)):
        if isinstance(packed, DataError):
            if not arguments.skip_unreadable:
                raise DataError(f"{where}{packed} To leave such images out, give -skip_unreadable.")
            print(f"Skipped {where}{packed}", file=sys.stderr)
            continue
        value, shape = packed
        first = first or shape
        if arguments.check_size and shape != first:
            raise DataError(
                f"{where}{name} has the shape {shape}, but the first image has {first}. Give -resize_height and "
                "-resize_width."
            )
        yield record_key(number, name), value
