"""Draws grids of filters, activations and images."""

import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jcaffe.compiler import listed
from jcaffe.errors import DataError, quoted
from jcaffe.runtime import Model
from jcaffe.view.chart import COLOURS, Chart, escaped, new_figure
from jcaffe.view.formatting import counted, sizes
from jcaffe.view.images import as_array, colour_limit, heat_map_options, pixels, show

_WIDTH, _MOST_INPUTS, _MOST_IMAGES = 8.4, 16, 256


def filters(
    model: Model | Any, layer: str | None = None, *, most: int = 64, channels: str = "bgr", title: str | None = None
) -> Chart:
    """Draws a layer's filters in a grid, all on one colour scale.

    Filters with three input channels are drawn in colour, with grey for 0. Filters with one are blue where negative
    and red where positive. Filters with more get a column each, with a row for each of their first 16 channels.

    Args:
        model: a `Model`, or an array of weights with two axes or four.
        layer: the name of the model's layer. By default it is the first layer that has filters.
        most: the largest number of filters to draw.
        channels: the order of the colours that the net reads, "bgr" or "rgb".
        title: the figure's title. By default it gives the layer, and the number and size of its filters.

    Raises:
        DataError: the layer has no filters, or its weights have neither two axes nor four.
    """
    weights, name = _weights(model, layer) if isinstance(model, Model) else (as_array(model, "Weights"), "")
    if weights.ndim not in (2, 4) or not weights.size:
        raise DataError(f"{name}weights of shape {weights.shape} cannot be drawn. They need two axes, or four.")
    words = f"{name}{_first(most, len(weights), 'filter')} of {sizes(weights.shape[1:])}"
    if weights.ndim == 2 or weights.shape[2:] == (1, 1):
        return _matrix(weights[:most], "input", "filter", words if title is None else title)
    if weights.shape[1] == 3:
        tiles = np.stack([pixels(each.transpose(1, 2, 0), channels) for each in weights[:most]])
        return _mosaic((tiles / colour_limit(tiles) / 2 + 0.5).clip(0, 1), words if title is None else title)
    if weights.shape[1] == 1:
        return _mosaic(weights[:most, 0], words if title is None else title)
    shown = weights[: min(most, 2 * _MOST_INPUTS), :_MOST_INPUTS]
    across, down = _first(len(shown), len(weights), "filter"), _first(_MOST_INPUTS, weights.shape[1], "channel")
    words = f"{name}{across} across, {down} down"
    return _mosaic(shown.swapaxes(0, 1).reshape(-1, *shown.shape[2:]), words if title is None else title, len(shown))


def _weights(model: Model, layer: str | None) -> tuple[np.ndarray, str]:
    """Returns a layer's weights and a title. An InnerProduct that reads an image has filters of that image's shape."""
    having = [node.name for node in model.net.graph if node.stored and len(node.stored[0].shape) > 1]
    node = model.net.graph[layer or having[0]] if layer or having else None
    if node is None or node.name not in having:
        found = f'The layer "{layer}"' if layer else "The net"
        raise DataError(f"{found} has no filters." + f" These layers have: {quoted(having)}." * bool(having))
    weights = np.asarray(model.net.layer_blobs(model.params, model.state, node.name)[0])
    if node.type == "InnerProduct":
        weights, read = weights.T if node.spec.inner_product_param.transpose else weights, node.bottoms[0].shape[1:]
        weights = weights.reshape(-1, *read) if len(read) == 3 and math.prod(read) == weights.shape[1] else weights
    return weights, f"{node.name}: "


def activations(blob: Any, *, sample: int = 0, most: int = 64, title: str | None = None) -> Chart:
    """Draws the channels of one sample of a blob in a grid, all on one colour scale.

    Args:
        blob: an array of shape (N, C, H, W), or (C, H, W) for one sample. An (N, C) array is drawn as bars.
        sample: the index of the sample in the batch.
        most: the largest number of channels to draw in the grid.
        title: the figure's title. By default a grid's gives the number and size of its channels.

    Raises:
        DataError: the blob has another shape, or has no such sample.
    """
    array = as_array(blob, "A blob")
    if array.ndim not in (2, 3, 4) or not array.size:
        raise DataError(f"A blob of shape {array.shape} cannot be drawn. Give (N, C, H, W), (C, H, W) or (N, C).")
    array = array[None] if array.ndim == 3 else array
    if not -len(array) <= sample < len(array):
        raise DataError(f"sample is {sample}, but the blob has {counted(len(array), 'sample')}.")
    if math.prod(array.shape[2:]) > 1:
        words = f"{_first(most, array.shape[1], 'channel')} of {sizes(array.shape[2:])}"
        shown, title = array[sample, :most], words if title is None else title
        return _matrix(shown, "position", "channel", title) if 1 in shown.shape[1:] else _mosaic(shown, title)
    with new_figure(_WIDTH, 2.4, title) as figure:
        axes, values = figure.add_subplot(xlabel="channel", xmargin=0.04), array[sample].ravel()
        axes.vlines(np.arange(len(values)), 0, values, COLOURS[0], linewidth=np.clip(400 / len(values), 0.8, 24))
        axes.locator_params("x", integer=True)
    return Chart(figure)


def pictures(
    images: Iterable[Any] | Mapping[Any, Any],
    captions: Iterable[object] | None = None,
    *,
    columns: int | None = None,
    channels: str | None = None,
    heat_map: bool = False,
    title: str | None = None,
) -> Chart:
    """Draws images side by side, with a caption under each.

    Args:
        images: one image, a list or a batch of images, or a dict from caption to image. An image is a path, a Pillow
            image, or an array of shape (H, W), (H, W, 3) or (3, H, W).
        captions: a caption for each image.
        columns: the number of images in a row. By default it suits their number and size.
        channels: the order of the colours, "rgb" or "bgr". By default an (H, W, 3) array is RGB, and a (3, H, W)
            array is BGR, as in Caffe.
        heat_map: whether images with one channel are coloured by their values, and not grey. An (H, W) array with
            negative values always is.
        title: the figure's title.

    Raises:
        DataError: there are no images or more than 256, or the number of captions is not that of the images.
    """
    if isinstance(images, Mapping):
        captions, images = images.keys() if captions is None else captions, images.values()
    labels = () if captions is None else listed(captions)
    given: list[Any] = [images] if _is_one_image(images, len(labels)) else list(images)
    labels = ("",) * len(given) if captions is None else labels
    if not 0 < len(given) <= _MOST_IMAGES or len(labels) != len(given):
        found = f"{counted(len(given), 'image')} and {counted(len(labels), 'caption')}"
        raise DataError(f"There are {found}. Give from 1 to {_MOST_IMAGES} images, and one caption for each or none.")
    if columns is not None and columns < 1:
        raise DataError(f"columns must be at least 1, not {columns}.")
    arrays = [pixels(each, channels) for each in given]
    aspect = np.median([len(each) / each.shape[1] for each in arrays]).clip(0.2, 3)
    is_small = max(max(each.shape[:2]) for each in arrays) <= 64
    columns = columns or (len(arrays) if len(arrays) <= (10 if is_small else 4) else _columns(len(arrays), aspect))
    side, lines = min(_WIDTH * 1.1 / columns, 1.5 if is_small else 4), [str(each).splitlines() for each in labels]
    rows = -(-len(arrays) // columns)
    with new_figure(max(side * columns, 3), rows * (side * aspect + 0.16 * max(map(len, lines))), title) as figure:
        for place, (each, array, caption) in enumerate(zip(given, arrays, lines, strict=True)):
            axes = figure.add_subplot(rows, columns, place + 1)
            is_heat = array.ndim == 2 and (heat_map or (np.ndim(each) == 2 and (array < 0).any()))
            show(axes, array, **heat_map_options(array) if is_heat else {})
            text = "\n".join(escaped(line, most=max(12, int(side * 17))) for line in caption)
            axes.annotate(text, (0.5, 0), (0, -3), "axes fraction", "offset points", ha="center", va="top", fontsize=8)
    return Chart(figure)


def _is_one_image(images: Any, captions: int) -> bool:
    """Tells whether `images` is a single image.

    Three axes are a batch of planes, unless the first or the last can be the colours and there is at most one caption.
    """
    shape: tuple[int, ...] = getattr(images, "shape", ())
    is_array = len(shape) == 2 or (len(shape) == 3 and 3 in (shape[0], shape[2]) and captions < 2)
    return is_array or isinstance(images, str | os.PathLike) or not isinstance(images, Iterable)


def _first(most: int, count: int, noun: str) -> str:
    if most < 1:
        raise DataError(f"most must be at least 1, not {most}.")
    return f"the first {most} of " * (most < count) + counted(count, noun)


def _matrix(rows: np.ndarray, across: str, down: str, title: str) -> Chart:
    matrix = rows.reshape(len(rows), -1)
    with new_figure(_WIDTH, 3.2, title) as figure:
        axes = figure.add_subplot(xlabel=across, ylabel=down)
        drawn = axes.imshow(matrix, aspect="auto", **heat_map_options(matrix))
        figure.colorbar(drawn, aspect=25).outline.set_visible(False)
    return Chart(figure)


def _mosaic(tiles: np.ndarray, title: str, columns: int | None = None) -> Chart:
    """Draws tiles (n, H, W) or (n, H, W, 3) as one image, which is far quicker than separate axes for each."""
    count, height, width = tiles.shape[:3]
    columns = columns or _columns(count, height / width)
    rows, zoom = -(-count // columns), max(1, 24 // max(height, width))
    gap = max(2, zoom * min(height, width) // 16)
    down, across = height * zoom + gap, width * zoom + gap
    sheet = np.full((rows * down - gap, columns * across - gap, *tiles.shape[3:]), np.nan if tiles.ndim == 3 else 1.0)
    for place, tile in enumerate(tiles.repeat(zoom, 1).repeat(zoom, 2)):
        top, left = place // columns * down, place % columns * across
        sheet[top : top + len(tile), left : left + tile.shape[1]] = tile
    pixel = min(_WIDTH / sheet.shape[1], 6 / len(sheet), (0.8 if zoom > 2 else 2.6) / max(down, across))  # in inches
    wide, high = sheet.shape[1] * pixel, len(sheet) * pixel
    with new_figure(wide + 0.8, high + 0.1, title) as figure:
        axes = figure.add_subplot()
        drawn = show(axes, sheet, interpolation="nearest", **heat_map_options(tiles) if tiles.ndim == 3 else {})
        if tiles.ndim == 3:
            drawn.set_cmap(drawn.get_cmap().with_extremes(bad="#d9dde5" if drawn.norm.vmin else "white"))
            figure.colorbar(drawn, axes.inset_axes((1 + 0.12 / wide, 0, 0.1 / wide, 1))).outline.set_visible(False)
    return Chart(figure)


def _columns(count: int, aspect: float) -> int:
    """Returns the columns of a grid about twice as wide as high, preferring a count that fills the last row."""
    ideal = min(count, max(1, math.sqrt(2 * count * aspect)))
    near = range(math.ceil(ideal * 0.8), min(count, math.ceil(ideal * 1.5)) + 1)
    return min(near, key=lambda columns: (-count % columns, abs(columns - ideal)))
