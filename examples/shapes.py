"""Makes tables, chairs, lamps and snowmen with labelled parts, and the databases of the octree nets in configs/."""

import sys
from pathlib import Path

import numpy as np

from jcaffe import octree
from jcaffe.cli import main as jcaffe

CLASSES = ("chair", "lamp", "snowman", "table")
PARTS = ("support", "body", "top")


def solid(generator: np.random.Generator, kind: str, centre: tuple, half: tuple) -> tuple[np.ndarray, np.ndarray]:
    """Points and normals on a box, an upright tube or an ellipsoid with these half sizes."""
    sizes = np.array(half)
    areas = sizes.prod() / sizes
    count = int(6000 * areas.sum()) + 100
    if kind == "box":
        normals = np.eye(3)[generator.choice(3, count, p=areas / areas.sum())] * generator.choice([-1, 1], (count, 1))
        points = np.where(normals, normals, generator.uniform(-1, 1, (count, 3)))
    else:
        normals = generator.normal(size=(count, 3)) * [1, 1, kind == "ball"]
        points = normals / np.linalg.norm(normals, axis=1, keepdims=True)
        points[:, 2] += generator.uniform(-1, 1, count) * (kind == "tube")
    normals = normals / sizes
    return points * sizes + centre, normals / np.linalg.norm(normals, axis=1, keepdims=True)


def shape(name: str, generator: np.random.Generator) -> octree.Points:
    """One of its class, standing along z."""
    width, depth, height, thin, extra = generator.uniform([0.4, 0.4, 0.35, 0.03, 0.3], [0.6, 0.6, 0.55, 0.08, 0.6])
    if name == "lamp":
        pieces = [(0, "box", (0, 0, 0), (width / 2, depth / 2, thin))]
        pieces += [(1, "tube", (0, 0, height), (thin, thin, height))]
        pieces += [(2, "tube", (0, 0, 2 * height), (extra, extra, height / 2))]
    elif name == "snowman":
        radii = width, 0.7 * depth, 0.6 * extra
        pieces = [(part, "ball", (0, 0, 2 * sum(radii[:part]) + r), (r, r, r)) for part, r in enumerate(radii)]
    else:
        width *= 1.5 if name == "table" else 1
        corners = [(x * (width - thin), y * (depth - thin), height) for x in (-1, 1) for y in (-1, 1)]
        pieces = [(0, "tube", corner, (thin, thin, height)) for corner in corners]
        pieces += [(1, "box", (0, 0, 2 * height), (width, depth, thin))]
        pieces += [(2, "box", (0, depth - thin, 2 * height + extra), (width, thin, extra))] * (name == "chair")
    points, normals = zip(*(solid(generator, *piece[1:]) for piece in pieces), strict=True)
    labels = np.repeat([piece[0] for piece in pieces], [len(each) for each in points])
    return octree.Points(np.concatenate(points), np.concatenate(normals), labels=labels)


def main(folder: Path, train: int = 50, test: int = 8, poses: int = 4) -> int:
    """Writes so many shapes of each class as .points files, and converts them once plainly and once adaptively."""
    generator = np.random.default_rng(0)
    for name in CLASSES:
        for split, count in (("train", train), ("test", test)):
            (place := folder / "points" / name / split).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                octree.write(place / f"{name}_{number:03}.points", shape(name, generator))
    (folder / "parts.txt").write_text("".join(f"{part}\n" for part in PARTS))
    convert = ["convert_shapes", "-up=z", "-depth=5", f"-rot_num={poses}", str(folder / "points")]
    adaptive = ["-adaptive=1", "-adp_depth=4", "-node_dis=1", "-split_label=1"]
    return jcaffe([*convert, str(folder / "plain")]) or jcaffe([*convert, str(folder / "adaptive"), *adaptive])


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/shapes")))
