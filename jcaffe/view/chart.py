"""Wraps a matplotlib figure for notebooks and files. It never uses pyplot, so it shows once and needs no back end."""

import base64
import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from jcaffe.errors import Error, quoted
from jcaffe.extras import require
from jcaffe.formats import files
from jcaffe.view.formatting import readable

COLOURS = (
    *("#3b7ddd", "#e8742c", "#2fa672", "#d6455d", "#8c64d8", "#1fa9bd", "#d9a800", "#d863b4", "#8a6a4f", "#7f9c2c"),
    *("#1f4b99", "#a8480f", "#17694a", "#8f2338", "#553296", "#0f6876", "#856800", "#8e3373", "#4f3b2a", "#56606e"),
)
INK = "#2b3240"

_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")
_DPI = 160  # of which a notebook shows 100, so that a fine screen has more
_LARGE = 120_000  # bytes
_STYLE = {
    "font.size": 9,
    "text.color": INK,
    "axes.titlesize": 9.5,
    "axes.labelcolor": "#5b6472",
    "axes.edgecolor": "#c3c9d4",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": "#c3c9d4",
    "ytick.color": "#c3c9d4",
    "xtick.labelcolor": "#5b6472",
    "ytick.labelcolor": "#5b6472",
    "grid.color": "#eceef2",
    "legend.frameon": False,
    "figure.titlesize": 10.5,
    "figure.titleweight": "bold",
    "svg.fonttype": "none",
}


class Chart:
    """A figure that shows itself on the last line of a notebook cell, and that can be saved.

    Attributes:
        figure: the matplotlib figure, which you may change before you show or save it.
    """

    def __init__(self, figure: Any) -> None:
        self.figure = figure

    def render(self, format: str) -> bytes:
        """Returns the figure as the contents of a file.

        Args:
            format: "png", "jpg", "svg" or "pdf".

        Raises:
            Error: the format is not one of these.
        """
        if format not in _FORMATS:
            raise Error(f'A figure cannot be written as "{format}". The formats are {quoted(_FORMATS)}.')
        with _styled(), io.BytesIO() as file:
            self.figure.savefig(file, format=format, dpi=_DPI, bbox_inches="tight", pad_inches=0.08)
            return file.getvalue()

    def save(self, path: files.StrPath) -> None:
        """Writes the figure to a file.

        Args:
            path: the file. Its extension chooses the format: `.png`, `.jpg`, `.svg` or `.pdf`.
        """
        contents = self.render(Path(path).suffix[1:].lower())
        with files.replacing(path, Error) as draft:
            draft.write_bytes(contents)

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, str], dict[str, Any]]:
        """Returns a PNG for the notebook, unless it is large and a JPEG is far smaller, as for photographs."""
        kind, data = "image/png", self.render("png")
        with require("PIL.Image", "view").open(io.BytesIO(data)) as image, io.BytesIO() as jpeg:
            if len(data) > _LARGE:
                image.convert("RGB").save(jpeg, "jpeg", quality=85, optimize=True)
                kind, data = ("image/jpeg", jpeg.getvalue()) if 2 * jpeg.tell() < len(data) else (kind, data)
            return {kind: base64.b64encode(data).decode()}, {kind: {"width": image.width * 100 // _DPI}}

    def __repr__(self) -> str:
        width, height = self.figure.get_size_inches()
        return f"Chart({width:.1f} by {height:.1f} inches)"


@contextmanager
def new_figure(width: float, height: float, title: str | None = None) -> Iterator[Any]:
    """Yields a figure of this size in inches, in jcaffe's style. A title adds to its height."""
    with _styled():
        size = width, height + 0.25 * bool(title)
        figure = require("matplotlib.figure", "view").Figure(size, layout="constrained")
        if title:
            figure.suptitle(escaped(title, most=120))
        yield figure


def escaped(name: object, most: int = 48) -> str:
    """Returns a name as a short label, escaped so that matplotlib finds no mathematics in it."""
    return readable(name, most).replace("$", r"\$")


def label_colours(labels: Any) -> np.ndarray:
    """Returns each label's red, green and blue, from 0 to 1, along a new last axis. A negative label is grey."""
    table = np.array([list(bytes.fromhex(colour[1:])) for colour in COLOURS]) / 255
    return np.where(np.expand_dims(labels, -1) < 0, 0.75, table[np.mod(labels, len(table))])


def legend(owner: Any, entries: Mapping[Any, str], **options: Any) -> None:
    """Draws a legend with a label for each artist.

    The labels are set afterwards, because matplotlib may skip one that starts with an underscore.
    """
    drawn = owner.legend(list(entries), ["?"] * len(entries), **options)
    for text, label in zip(drawn.get_texts(), entries.values(), strict=True):
        text.set_text(label)


def _styled() -> Any:
    """Returns a context with jcaffe's style. The user's may have a dark background or LaTeX, which would not suit."""
    return require("matplotlib.style", "view").context(["default", _STYLE])
