"""Writes the demo's files, which Caffe itself can read: images and their lists, two nets and a solver."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from jcaffe.demo.segments import DIGITS, SCALE, SIZE, draw
from jcaffe.errors import Error
from jcaffe.formats.files import StrPath
from jcaffe.netspec import L, NetSpec

ITERATIONS = 600
TRAIN = {"count": 4000, "seed": 0}
TEST = {"count": 500, "seed": 1}

_SOLVER = f"""\
net: "train_val.prototxt"
max_iter: {ITERATIONS}

base_lr: 0.01
lr_policy: "poly"
power: 1
momentum: 0.9
random_seed: 0

display: 50
test_interval: 200
test_iter: 5
"""


def write_project(folder: StrPath) -> None:
    """Writes train_val.prototxt, deploy.prototxt and solver.prototxt, and the images in train/ and test/.

    Raises `Error` if the folder cannot be written, or if one of these files exists with other contents.
    """
    texts = {"train_val.prototxt": str(_train_val()), "deploy.prototxt": str(_deploy()), "solver.prototxt": _SOLVER}
    images: dict[str, bytes] = {}
    for split, size in (("train", TRAIN), ("test", TEST)):
        drawn = list(_images(DIGITS, **size))
        images |= {f"{split}/{name}": content for name, _, content in drawn}
        texts[f"{split}.txt"] = "".join(f"{split}/{name} {label}\n" for name, label, _ in drawn)
    _write(folder, {name: text.encode() for name, text in texts.items()} | images)


def write_pictures(folder: StrPath, symbols: str, count: int, seed: int = 0) -> None:
    """Writes the images that `draw` returns, with a folder for each symbol: 7/0.pgm, 7/1.pgm and so on.

    Raises `Error` if the folder cannot be written, or if one of these files exists with other contents.
    """
    _write(folder, {name: content for name, _, content in _images(symbols, count, seed)})


def _images(symbols: str, count: int, seed: int) -> Iterator[tuple[str, int, bytes]]:
    """Yields each image's file name, label and contents. The format is PGM, which takes no library to write."""
    numbers: dict[int, Iterator[int]] = defaultdict(itertools.count)
    for image, label in zip(*draw(symbols, count, seed), strict=True):
        yield f"{symbols[label]}/{next(numbers[label])}.pgm", label, b"P5 %d %d 255\n" % image.shape + bytes(image)


def _write(folder: StrPath, contents: Mapping[str, bytes]) -> None:
    """Writes the files. If one already exists with other contents, it raises `Error` before it writes any."""
    paths = {Path(folder, name): content for name, content in contents.items()}
    try:
        for path, content in paths.items():
            if path.exists() and path.read_bytes() != content:
                raise Error(f"{path} is not as the demo would write it. Move it away, or name another folder.")
        for path, content in paths.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            (draft := path.with_name(f".{path.name}.part")).write_bytes(content)
            draft.replace(path)  # atomic. `files.replacing` would wait for the disk thousands of times
    except OSError as error:
        raise Error(f"{error.filename or folder}: cannot be written: {error.strerror}.") from None


def _deploy() -> NetSpec:
    n = NetSpec(name="LeNet")
    n.data = L.Input(shape=(1, 1, SIZE, SIZE))
    _add_lenet(n)
    n.prob = L.Softmax(n.ip2)
    return n


def _train_val() -> NetSpec:
    n = NetSpec(name="LeNet")
    grey = {"name": "data", "top": ["data", "label"], "ntop": 0, "is_color": False, "scale": SCALE}
    n.train = L.ImageData(source="train.txt", batch_size=64, include={"phase": "TRAIN"}, **grey)
    n.test = L.ImageData(source="test.txt", batch_size=100, include={"phase": "TEST"}, **grey)
    _add_lenet(n)
    n.loss = L.SoftmaxWithLoss(n.ip2, "label")
    n.accuracy = L.Accuracy(n.ip2, "label", include={"phase": "TEST"})
    return n


def _add_lenet(n: NetSpec) -> None:
    n.conv1 = L.Convolution("data", num_output=20, kernel_size=5)
    n.pool1 = L.Pooling(n.conv1, pool="MAX", kernel_size=2, stride=2)
    n.conv2 = L.Convolution(n.pool1, num_output=50, kernel_size=5)
    n.pool2 = L.Pooling(n.conv2, pool="MAX", kernel_size=2, stride=2)
    n.ip1 = L.InnerProduct(n.pool2, num_output=500)
    n.relu1 = L.ReLU(n.ip1, in_place=True)
    n.ip2 = L.InnerProduct(n.relu1, num_output=10)
