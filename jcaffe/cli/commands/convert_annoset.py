"""Make a database for AnnotatedData from images and their boxes: PASCAL VOC's XML, COCO's JSON or text."""

import argparse
import random
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from google.protobuf import text_format

from jcaffe.cli import flags
from jcaffe.cli.converting import store
from jcaffe.cli.flags import flag, switch
from jcaffe.data.convert import ImageConverter, record_key
from jcaffe.data.images import decode_image
from jcaffe.data.lists import CLASS_NAMES, read_list, split_pair, under
from jcaffe.data.threads import thread_map
from jcaffe.errors import DataError, Error, located
from jcaffe.formats import files
from jcaffe.formats.annotations import READERS, Annotations, annotated_record, label_map, read_coco, read_label_map
from jcaffe.formats.database import Record, new_database
from jcaffe.formats.schema import LabelMap
from jcaffe.limits import Shape

LABEL_MAP = "labelmap.prototxt"  # in the database's folder


class Sample(NamedTuple):
    image: str
    annotations: Annotations
    origin: str  # of the annotations, for an error's message


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("root", metavar="ROOTFOLDER/", help="where the listed names start")
    parser.add_argument(
        "list", metavar="LISTFILE", help="an image and its annotations on each line; or a whole COCO .json"
    )
    parser.add_argument("target", metavar="DB_NAME", help="the folder to make")
    flags.declare_backend(parser)
    flag(parser, "anno_type", "only detection. For classes, use convert_imageset", choices=["detection"])
    flag(parser, "label_type", "the annotations' format; by default each file's ending tells", choices=list(READERS))
    flag(parser, "label_map_file", "the classes' labels; by default they are numbered from 1", metavar="FILE")
    switch(parser, "check_label", "refuse a label map in which two names share a label")
    switch(parser, "gray", "store one channel")
    switch(parser, "shuffle", "mix the images")
    flag(parser, "seed", "the seed of the shuffle; 0 unless given", type=int, default=0)
    for name in ("resize_height", "resize_width"):
        flag(parser, name, f"the {name.removeprefix('resize_')} to resize to", type=int, default=0)
    flag(parser, "min_dim", "enlarge an image whose shorter side is below this", type=int, default=0)
    flag(parser, "max_dim", "shrink an image whose longer side would be above this", type=int, default=0)
    switch(parser, "check_size", "refuse images of differing sizes")
    switch(parser, "encoded", "store compressed files, not pixels")
    flag(parser, "encode_type", "such as png or jpg; implies -encoded", default="")


def main(arguments: argparse.Namespace) -> None:
    given = [size > 0 for size in (arguments.resize_height, arguments.resize_width)]
    if any(given) and (not all(given) or max(arguments.min_dim, arguments.max_dim) > 0):
        raise Error("Give both -resize_height and -resize_width, or else -min_dim and -max_dim, or none.")
    samples, names = _samples(arguments)
    classes = _classes(arguments, samples, names)
    if arguments.shuffle:
        random.Random(arguments.seed).shuffle(samples)

    print(f"A total of {len(samples)} images, with {sum(len(each.annotations.boxes) for each in samples)} boxes.")
    shapes: list[Shape] = []

    def record(number: int, sample: Sample, packed: tuple[bytes, Shape]) -> Record:
        shapes[:] = shapes or [packed[1]]
        if arguments.check_size and packed[1] != shapes[0]:
            raise DataError(f"{sample.image} has the shape {packed[1]}, but the first image has {shapes[0]}.")
        return record_key(number, sample.image), packed[0]

    values = thread_map(partial(_packed, arguments, {item.name: item.label for item in classes.item}), samples)
    with new_database(arguments.target, arguments.backend) as draft:
        count = store(draft, map(record, range(len(samples)), samples, values), len(samples))
        by_label = {item.label: item.display_name or item.name for item in reversed(classes.item)}
        if len(by_label) > 1 and max(by_label) < 2**16:
            (draft.folder / LABEL_MAP).write_text(text_format.MessageToString(classes, as_utf8=True), "utf-8")
            (draft.folder / CLASS_NAMES).write_text(
                "".join(f"{by_label.get(n, n)}\n" for n in range(max(by_label) + 1)), "utf-8"
            )
    print(f"Processed {count} files.")


def _samples(arguments: argparse.Namespace) -> tuple[list[Sample], dict[str, str]]:
    """Returns the listed images with their annotations, and any names that COCO's file gives to its ids."""
    if arguments.list.lower().endswith(".json"):
        by_file, names = read_coco(arguments.list)
        if not by_file:
            raise DataError(f"{arguments.list}: it lists no image.")
        return [Sample(name, each, f"{arguments.list}: {name}") for name, each in by_file.items()], names
    samples = []
    for number, line in read_list(arguments.list):
        with located(f"{arguments.list}:{number}"):
            image, name = split_pair(line) or ("", "")
            if not image or (kind := arguments.label_type or name.rpartition(".")[2].lower()) not in READERS:
                raise DataError(f'expected an image and its annotations, as in "cat.jpg cat.xml", not "{line}".')
            path = under(arguments.root, name)
            samples.append(Sample(image, READERS[kind](path), path))
    return samples, {}


def _classes(arguments: argparse.Namespace, samples: list[Sample], names: dict[str, str]) -> LabelMap:
    if not arguments.label_map_file:
        found = {box.name for sample in samples for box in sample.annotations.boxes if isinstance(box.name, str)}
        in_order = sorted(found - {""}, key=lambda name: name.zfill(20) if name.isdecimal() else name)  # COCO's ids
        return label_map(names or in_order, names)
    classes = read_label_map(arguments.label_map_file)
    if arguments.check_label and len({item.label for item in classes.item}) < len(classes.item):
        raise DataError(f"{arguments.label_map_file}: two of its items have one label.")
    return classes


def _packed(arguments: argparse.Namespace, labels: dict[str, int], sample: Sample) -> tuple[bytes, Shape]:
    """Returns a sample's record, and the shape of the image in it."""
    converter = ImageConverter(not arguments.gray, None, arguments.encoded, arguments.encode_type)
    contents = files.read_bytes(path := under(arguments.root, sample.image), DataError)
    with located(path):
        image = decode_image(contents, converter.colour)
        datum, shape = replace(converter, size=_new_size(arguments, image.shape[:2])).pack(image, contents, path, -1)
    with located(sample.origin):
        return annotated_record(datum, shape, sample.annotations, image.shape[:2], labels), shape


def _new_size(arguments: argparse.Namespace, size: Shape) -> tuple[int, int] | None:
    if arguments.resize_height > 0:
        return arguments.resize_height, arguments.resize_width
    factor = max(arguments.min_dim / min(size), 1.0)
    factor = min(factor, arguments.max_dim / max(size)) if arguments.max_dim > 0 else factor
    return None if factor == 1 else (max(round(size[0] * factor), 1), max(round(size[1] * factor), 1))
