"""Holds the kernels that prepare uint8 images on the host: one crops, mirrors and normalizes, and one resizes.

They read planar images, and also the packed pixels of four bytes that a JPEG's decoder writes.
"""

import functools
from collections.abc import Sequence

import numpy as np

from jcaffe.kernels.cpu import tuning
from jcaffe.kernels.cpu.direct_call import address, call
from jcaffe.kernels.cpu.emitter import BYTE, FLOAT, INT, INT32, Code, Pointer, Value
from jcaffe.kernels.cpu.processor import Processor

Neighbours = tuple[np.ndarray, np.ndarray]
"""Two (2, N) arrays: the indices of the two old pixels around each new one, and their weights in 2048ths."""


def crop(
    processor: Processor,
    out: np.ndarray,
    images: np.ndarray,
    rows: np.ndarray,
    offsets: np.ndarray,
    mean: np.ndarray,
    scale: np.ndarray,
) -> None:
    """Writes a window of each of `images[rows]` to `out`, as `(pixel - mean) * scale` if `out` is float32.

    `images` is (M, C, H, W) uint8, and `out` is contiguous, (N, C, h, w), and float32 or uint8. `offsets` is (N, 3):
    each window's top, its left, and 1 to mirror it. `scale` is (C,) or (1,). So is `mean`, or else it is (C, H, W), and
    is cropped and mirrored with the image. Rows and offsets are clamped to the images.
    """
    (count, channels, height, width), (last, _, full_height, full_width) = out.shape, images.shape
    fits = images.shape[1] == channels and last > 0 and height <= full_height and width <= full_width
    fits &= rows.shape == (count,) and offsets.shape == (count, 3) and images.dtype == np.uint8
    fits &= scale.shape in ((1,), (channels,)) and mean.shape in ((1,), (channels,), images.shape[1:])
    if not (fits and out.flags.c_contiguous and out.dtype.char in "fB"):
        raise ValueError(f"The windows {out.shape} do not fit the images {images.shape} and their parameters.")
    is_packed = images.strides[3] == 4 and _is_packed(images)
    if not is_packed and images.strides[3] != 1:
        images, rows, last = np.ascontiguousarray(images[rows.clip(0, last - 1)]), np.arange(count), count
    tables = np.ascontiguousarray(rows, np.int64), np.ascontiguousarray(offsets, np.int64)
    floats = np.ascontiguousarray(mean, np.float32), np.ascontiguousarray(scale, np.float32)
    variant = is_packed, out.dtype == np.float32, mean.ndim == 3, width < processor.lanes
    sizes = last, full_height, full_width, *images.strides[:3], len(mean), len(scale)
    call(_crop, processor, variant, out, images, *tables, *floats, *out.shape, *sizes)


def _crop(code: Code, is_packed: bool, normalizes: bool, has_mean_image: bool, is_narrow: bool, *args: Value) -> None:
    out, images = args[0].pointer(FLOAT if normalizes else BYTE), args[1].pointer(BYTE)
    rows, offsets, mean, scale = args[2].pointer(INT), args[3].pointer(INT), args[4].pointer(), args[5].pointer()
    count, channels, height, width, stored, full_height, full_width = args[6:13]
    image_step, channel_step, row_step, mean_count, scale_count = args[13:]
    lanes = 1 if is_narrow else code.lanes

    def plane(source: Pointer, means: Pointer, target: Pointer, channel: Value, is_mirrored: bool) -> None:
        factor, level = (code.broadcast(x, lanes) for x in (scale[channel % scale_count], mean[channel % mean_count]))
        shift = code.broadcast(((2 - channel) * 8).to(INT32), lanes)
        for y in code.range(height):
            pixels, centres, results = source + y * row_step, means + y * full_width, target + y * width
            for x in code.overlapping_vectors(width, lanes):
                (results + (x + tuning.PIXEL_PREFETCH)).prefetch()
                if is_packed:
                    values = pixels.of(INT32).load_unaligned(x, lanes) >> shift & 255
                else:
                    values = pixels.load_unaligned(x, lanes).zero_extended(INT32)
                if normalizes:
                    values = (values.to(FLOAT) - (centres.load(x, lanes=lanes) if has_mean_image else level)) * factor
                else:
                    values = values.to(BYTE)
                if is_mirrored:
                    results.store_unaligned(values.shuffled(values, range(lanes)[::-1]), width - lanes - x)
                else:
                    results.store_unaligned(values, x)

    for n in code.range(count):
        row, top, left = (
            index.at_least(0).at_most(most)
            for index, most in (
                (rows[n], stored - 1),
                (offsets[3 * n], full_height - height),
                (offsets[3 * n + 1], full_width - width),
            )
        )
        corner = images + (row * image_step + top * row_step + (4 * left - 2 if is_packed else left))
        for channel in code.range(channels):
            source = corner if is_packed else corner + channel * channel_step
            means = mean + ((channel * full_height + top) * full_width + left)
            run = functools.partial(plane, source, means, out + (n * channels + channel) * height * width, channel)
            code.either(offsets[3 * n + 2].equals(0), functools.partial(run, False), functools.partial(run, True))


def resize(processor: Processor, image: np.ndarray, down: Neighbours, across: Neighbours) -> np.ndarray:
    """Interpolates a (C, H, W) uint8 image bilinearly in OpenCV's fixed point, and returns (C, h, w).

    The indices in `down` and `across` are clamped to the image.
    """
    if image.dtype != np.uint8 or not image.size:
        raise ValueError(f"The image must hold uint8 pixels, but is {image.dtype} of the shape {image.shape}.")
    (channels, old_height, old_width), height, width = image.shape, down[0].shape[1], across[0].shape[1]
    pitch = -(-width // processor.lanes) * processor.lanes
    out, scratch = np.empty((channels, height, pitch), np.uint8), np.empty(10 * pitch, np.int64)
    tables = [np.ascontiguousarray(table, np.int32) for table in (*down, *across)]
    sizes = channels, height, width, pitch, old_height, old_width, *image.strides
    call(_resize, processor, (_is_packed(image[None]),), out, image, scratch, *tables, *sizes)
    return out[:, :, :width]


def _resize(code: Code, is_packed: bool, *args: Value) -> None:
    out, image, places = args[0].pointer(BYTE), args[1].pointer(BYTE), args[2].pointer(INT)
    rows, row_weights, columns, column_weights = (each.pointer(INT32) for each in args[3:7])
    channels, height, width, pitch, old_height, old_width, channel_step, row_step, column_step = args[7:]
    together = 3 if is_packed else 1  # channels that one load holds
    weights = (places + 2 * pitch).of(INT32)
    lines = weights + 2 * pitch  # two old rows of these channels, interpolated across: an even one and an odd one

    for x in code.range(pitch):
        for side in range(2):
            at = side * width + x.at_most(width - 1)
            places[side * pitch + x] = columns[at].to(INT).at_least(0).at_most(old_width - 1) * column_step
            weights[side * pitch + x] = column_weights[at]

    def load(source: Pointer, indices: Pointer) -> Sequence[Value]:
        element = INT32 if is_packed else BYTE
        pixels = [(source + indices[lane]).of(element).load_unaligned(0, 0) for lane in range(code.lanes)]
        words = code.assembled(pixels)
        return [words >> shift & 255 for shift in (16, 8, 0)] if is_packed else [words.zero_extended(INT32)]

    def interpolate_across(source: Pointer, line: Pointer) -> None:
        for x in code.range(0, pitch, code.lanes):
            pairs = zip(load(source, places + x), load(source, places + (pitch + x)), strict=True)
            for channel, (left, right) in enumerate(pairs):
                line.store(left * weights.load(x) + right * weights.load(pitch + x) >> 4, channel * pitch + x)

    held = code.stack(INT, 2)  # which rows are in `lines`
    for first in code.range(0, channels, together):
        held[0] = held[1] = -1
        source = image + (-2 if is_packed else first * channel_step)
        for y in code.range(height):
            pair = [rows[side * height + y].to(INT).at_least(0).at_most(old_height - 1) for side in range(2)]
            for which in code.range(2):
                row = code.select(which.equals(0), *pair)
                with code.when(~held[row & 1].equals(row)):
                    interpolate_across(source + row * row_step, lines + (row & 1) * together * pitch)
                    held[row & 1] = row
            upper, lower = (code.broadcast(row_weights[side * height + y]) for side in range(2))
            for channel in code.range(together):
                above, below = (lines + ((row & 1) * together + channel) * pitch for row in pair)
                results = out + ((first + channel) * height + y) * pitch
                for x in code.range(0, pitch, code.lanes):
                    total = (above.load(x) * upper >> 16) + (below.load(x) * lower >> 16)
                    results.store_unaligned((total + 2 >> 2).to(BYTE), x)


def _is_packed(images: np.ndarray) -> bool:
    """Tells whether (1, 3, H, W) images are the bytes 2, 1 and 0 of the pixels of a whole (H, W, 4) array."""
    whole = images.base
    if not (isinstance(whole, np.ndarray) and whole.shape[2:] == (4,) and images.shape[:2] == (1, 3)):
        return False
    _, channel_step, row_step, column_step = images.strides
    is_aligned = row_step % 4 == column_step % 4 == 0 and (address(images) - address(whole)) % 4 == 2
    return channel_step == -1 and is_aligned
