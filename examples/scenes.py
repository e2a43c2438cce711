"""Generates scenes of discs, squares and triangles, with their boxes and label maps, for the nets in `configs/`."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from jcaffe.cli import main as jcaffe

CLASSES = ("disc", "square", "triangle")


def scene(
    generator: np.random.Generator, size: int = 128
) -> tuple[Image.Image, Image.Image, list[tuple[str, list[int]]]]:
    """Returns an image of one to four shapes, its label map, and each shape's class and x1, y1, x2, y2."""
    ground = generator.integers(60, 140, (5, 5, 3), np.uint8)
    image, objects = Image.fromarray(ground).resize((size, size), Image.Resampling.BICUBIC), []
    labels = Image.new("P", image.size)
    labels.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0, 0, 0, 255])
    for _ in range(generator.integers(1, 5)):
        side, name = int(generator.integers(size // 5, size // 2)), str(generator.choice(CLASSES))
        x, y = generator.integers(0, size - side, 2).tolist()
        if any(x < x2 and x1 < x + side and y < y2 and y1 < y + side for _, (x1, y1, x2, y2) in objects):
            continue
        colour = tuple(generator.permutation([generator.integers(180, 256), *generator.integers(0, 256, 2)]).tolist())
        right, bottom = x + side - 1, y + side - 1
        for draw, fill in (ImageDraw.Draw(image), colour), (ImageDraw.Draw(labels), CLASSES.index(name) + 1):
            if name == "triangle":
                draw.polygon([(x, bottom), (right, bottom), (x + side // 2, y)], fill)
            else:
                (draw.ellipse if name == "disc" else draw.rectangle)([x, y, right, bottom], fill)
        objects.append((name, [x, y, x + side, y + side]))
    return image, labels, objects


def voc_xml(objects: list[tuple[str, list[int]]]) -> str:
    """Returns the annotations of an image in PASCAL VOC's format."""
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format
    lines = (f"  <object><name>{name}</name>{box(*corners)}</object>\n" for name, corners in objects)
    return f"<annotation>\n{''.join(lines)}</annotation>\n"


def main(folder: Path, train: int = 2000, test: int = 200) -> int:
    """Writes so many scenes with their annotations, and converts the boxes to `train_lmdb` and `test_lmdb`."""
    generator, flags = np.random.default_rng(0), []
    for split, count in (("train", train), ("test", test)):
        (folder / split).mkdir(parents=True, exist_ok=True)
        names = [f"{split}/{number:04}" for number in range(count)]
        for name in names:
            image, labels, objects = scene(generator)
            image.save(folder / f"{name}.png", compress_level=1)
            labels.save(folder / f"{name}_labels.png")
            (folder / f"{name}.xml").write_text(voc_xml(objects))
        (folder / f"{split}_labels.txt").write_text("".join(f"{name}.png {name}_labels.png\n" for name in names))
        (listed := folder / f"{split}.txt").write_text("".join(f"{name}.png {name}.xml\n" for name in names))
        if status := jcaffe(["convert_annoset", *flags, str(folder), str(listed), str(folder / f"{split}_lmdb")]):
            return status
        flags = ["-label_map_file", str(folder / "train_lmdb/labelmap.prototxt")]
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/scenes")))
