"""Reads a data set's boxes from PASCAL VOC's XML, COCO's JSON or plain text, and reads SSD's label maps."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from jcaffe.errors import DataError, DefinitionError, located, suggest
from jcaffe.formats import files, text
from jcaffe.formats.schema import AnnotatedDatum, LabelMap

_SLACK = 1.0  # pixels by which a box may pass its image's edge, as VOC counts from 1 and COCO rounds


class Box(NamedTuple):
    """One object in an image."""

    name: str | int  # of its class, or its label
    corners: tuple[float, ...]  # x1, y1, x2, y2, in pixels
    difficult: bool = False


class Annotations(NamedTuple):
    """The objects of one image."""

    boxes: list[Box]
    size: tuple[int, int] | None = None  # the height and width that the file gives


def read_voc(path: files.StrPath) -> Annotations:
    """Reads one image's XML file."""
    contents = files.read_bytes(path, DataError)
    with located(path):
        try:
            root = ElementTree.fromstring(contents)
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise DataError(f"this is not valid XML: {error}.") from None
        if root.tag != "annotation":
            raise DataError(f"it starts with <{root.tag}>, where PASCAL VOC has <annotation>.")
        boxes = [
            Box(
                each.findtext("name", "").strip(),
                tuple(
                    _number(each.findtext(f"bndbox/{side}"), f"object {n}'s {side}")
                    for side in ("xmin", "ymin", "xmax", "ymax")
                ),
                each.findtext("difficult", "").strip() == "1",
            )
            for n, each in enumerate(root.findall("object"), start=1)
        ]
        return Annotations(boxes, _size(root.findtext("size/height"), root.findtext("size/width")))


def read_json(path: files.StrPath) -> Annotations:
    """Reads one image's part of COCO, as SSD's scripts split it off: "image" and a list "annotation"."""
    found = _parsed_json(path)
    with located(path):
        image = _entry(found, "image", dict, {})
        return Annotations(
            list(map(_coco_box, _entry(found, "annotation", list))), _size(image.get("height"), image.get("width"))
        )


def read_coco(path: files.StrPath) -> tuple[dict[str, Annotations], dict[str, str]]:
    """Reads a whole COCO file. Returns each image's objects by its file's name, and each class's name by its id."""
    found, boxes = _parsed_json(path), defaultdict(list)
    with located(path):
        images = {_entry(image, "id", int | str): image for image in _entry(found, "images", list)}
        for each in _entry(found, "annotations", list):
            if (number := _entry(each, "image_id", int | str)) not in images:
                raise DataError(f"an annotation is for the image {number!r}, which it does not list.")
            boxes[number].append(_coco_box(each))
        names = {
            str(_entry(each, "id", int | str)): _entry(each, "name", str)
            for each in _entry(found, "categories", list, [])
        }
        by_file = {
            _entry(image, "file_name", str): Annotations(boxes[number], _size(image.get("height"), image.get("width")))
            for number, image in images.items()
        }
        if len(by_file) < len(_entry(found, "images", list)):
            raise DataError("two of its images have one id or one file_name.")
    return by_file, names


def read_text(path: files.StrPath) -> Annotations:
    """Reads one image's text file, with a label and four corners in pixels on each line. It may be empty."""
    boxes = []
    for line, words in files.read_lines(path, DataError, may_be_empty=True):
        with located(f"{path}:{line}"):
            label, *corners = words.split()
            if not label.isdecimal() or len(corners) != 4:
                raise DataError(f'expected a label, x1, y1, x2 and y2, as in "3 10 20 110 90", not "{words}".')
            boxes.append(Box(int(label), tuple(_number(word, "a corner") for word in corners)))
    return Annotations(boxes)


READERS = {"xml": read_voc, "json": read_json, "txt": read_text}


def _parsed_json(path: files.StrPath) -> Any:
    try:
        return json.loads(files.read_bytes(path, DataError))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path}: this is not valid JSON: {error}.") from None


def _entry(block: Any, key: str, kind: Any, default: Any = None) -> Any:
    if not isinstance(value := block.get(key, default) if isinstance(block, dict) else None, kind):
        raise DataError(f'COCO\'s format needs "{key}" in {str(block)[:80]}.')
    return value


def _coco_box(annotation: Any) -> Box:
    if len(numbers := [_number(each, "a bbox's entry") for each in _entry(annotation, "bbox", list)]) != 4:
        raise DataError(f"a bbox needs x, y, width and height, not {numbers}.")
    x, y, width, height = numbers
    return Box(
        str(_entry(annotation, "category_id", int | str)),
        (x, y, x + width, y + height),
        bool(annotation.get("iscrowd")),
    )


def _number(written: Any, what: str) -> float:
    try:
        if math.isfinite(number := float(written)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise DataError(f"{what} is {'missing' if written is None else repr(written)}, but must be a number.")


def _size(height: Any, width: Any) -> tuple[int, int] | None:
    size = int(_number(height or 0, "the height")), int(_number(width or 0, "the width"))
    return size if all(size) else None


def annotated_record(
    datum: bytes, shape: tuple[int, ...], annotations: Annotations, size: tuple[int, ...], labels: Mapping[str, int]
) -> bytes:
    """Serializes a `Datum`, whose image has `shape`, with its objects. They were drawn on an image of `size`.

    Raises `DataError` if a class is not in `labels`, or a box or the annotations' own size does not fit the image.
    """
    height, width = size
    if annotations.size not in (None, size):
        raise DataError("it is for an image of {} by {}, but the image is {} by {}.".format(*annotations.size, *size))
    record = AnnotatedDatum(type=AnnotatedDatum.BBOX)
    record.datum.ParseFromString(datum)
    record.datum.channels, record.datum.height, record.datum.width = shape  # the fork needs them of an encoded one too
    groups: dict[int, Any] = {}
    for name, (x1, y1, x2, y2), difficult in annotations.boxes:
        if isinstance(name, str) and name not in labels:
            raise DataError(f'the class "{name}" is not in the label map.{suggest(name, labels)}')
        if isinstance(name, int) and len(labels) > 1 and name not in labels.values():
            raise DataError(f"the label {name} is not in the label map.")
        if not (_is_within(x1, x2, width) and _is_within(y1, y2, height)):
            raise DataError(
                f'the box of "{name}" runs from ({x1:g}, {y1:g}) to ({x2:g}, {y2:g}), but must run right and down '
                f"within the image, which is {width} wide and {height} high."
            )
        if (label := labels[name] if isinstance(name, str) else name) >= 2**24:
            raise DataError(f"the label {label} is too large.")
        if label in (labels.get("background"), labels.get("none_of_the_above")):
            raise DataError(f"a box has the background's label, {label}. Give its class another.")
        group = groups[label] = groups.get(label) or record.annotation_group.add(group_label=label)
        corners = {"xmin": x1 / width, "ymin": y1 / height, "xmax": x2 / width, "ymax": y2 / height}
        group.annotation.add(instance_id=len(group.annotation), bbox={**corners, "difficult": difficult})
    return record.SerializeToString()


def _is_within(start: float, end: float, size: int) -> bool:
    """Tells whether a box's side touches the image, and sticks out of it by no more than the slack."""
    return -_SLACK <= start <= end <= size + _SLACK and start <= size and end >= 0


def box_rows(record: AnnotatedDatum) -> np.ndarray:
    """Returns a record's objects as float32 rows of label, instance, x1, y1, x2, y2 and difficult."""
    rows = [
        (group.group_label, each.instance_id, box.xmin, box.ymin, box.xmax, box.ymax, box.difficult)
        for group in record.annotation_group
        for each in group.annotation
        for box in [each.bbox]
    ]
    return np.array(rows, np.float32).reshape(-1, 7)


def read_label_map(path: files.StrPath) -> LabelMap:
    """Reads SSD's file of class names. Raises `DataError` if a name has two labels, or an item lacks either."""
    try:
        found = text.parse(files.decode(files.read_bytes(path, DataError)), LabelMap(), str(path))
    except DefinitionError as error:
        raise DataError(str(error)) from None
    labels: dict[str, int] = {}
    for number, item in enumerate(found.item, start=1):
        if not (item.name and item.HasField("label") and item.label >= 0):
            raise DataError(f"{path}: item {number} needs a name, and a label of at least 0.")
        if labels.setdefault(item.name, item.label) != item.label:
            raise DataError(f'{path}: "{item.name}" has the labels {labels[item.name]} and {item.label}. Keep one.')
    if not labels:
        raise DataError(f'{path}: it has no class. Give each one item {{ name: "cat" label: 1 }}.')
    return found


def label_map(names: Iterable[str], display_names: Mapping[str, str]) -> LabelMap:
    """Numbers classes from 1, after the background."""
    items: list[Any] = [{"name": "none_of_the_above", "label": 0, "display_name": "background"}]
    items += (
        {"name": name, "label": n, "display_name": display_names.get(name, name)} for n, name in enumerate(names, 1)
    )
    return LabelMap(item=items)


def read_image_sizes(path: files.StrPath) -> np.ndarray:
    """Reads SSD's `name_size_file`, with a name, a height and a width on each line. Returns float32 (images, 2)."""
    sizes = []
    for line, words in files.read_lines(path, DefinitionError):
        _, *size = words.rsplit(maxsplit=2)
        if len(size) != 2 or not all(word.isdecimal() and 0 < int(word) < 2**24 for word in size):
            raise DefinitionError(
                f'{path}:{line}: expected a name, a height and a width, as in "cat 375 500", not "{words}".'
            )
        sizes.append(list(map(int, size)))
    return np.array(sizes, np.float32)
