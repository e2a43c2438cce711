"""Generated data for the suites that read and convert it."""

import struct
from pathlib import Path

import numpy as np
from PIL import Image

_DISTINCT = 50  # images; a list names them over and over


def write_photos(folder: Path, name: str, count: int, height: int, width: int) -> None:
    """JPEGs that are about as large as photographs, in the folder `name`, and a list `name.txt` of `count` lines."""
    (folder / name).mkdir()
    random = np.random.default_rng(0)

    def blotches(size: int, brightest: int, *channels: int) -> np.ndarray:
        coarse = random.integers(brightest, size=(height // size + 1, width // size + 1, *channels), dtype="u1")
        return np.atleast_3d(Image.fromarray(coarse).resize((width, height), Image.Resampling.BILINEAR))

    for number in range(_DISTINCT):
        pixels = blotches(60, 120, 3) + blotches(8, 110) + blotches(1, 16)
        Image.fromarray(pixels).save(folder / name / f"{number}.jpg", quality=92)
    (folder / f"{name}.txt").write_text("".join(f"{name}/{n % _DISTINCT}.jpg {n % 10}\n" for n in range(count)))


def write_idx(path: Path, array: np.ndarray) -> None:
    """MNIST's format, of bytes."""
    header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
    path.write_bytes(header + array.astype(np.uint8).tobytes())


def write_digits(folder: Path, name: str, count: int) -> None:
    """Noise in the shape of MNIST, as the files `name.images` and `name.labels`."""
    write_idx(folder / f"{name}.images", np.random.default_rng(0).integers(256, size=(count, 28, 28), dtype="u1"))
    write_idx(folder / f"{name}.labels", np.arange(count) % 10)
