"""Draws the crops of SSD's batch samplers, and moves boxes into a crop.

A box is x1, y1, x2, y2, as fractions of its image's size. An object is a row of label, instance, box and difficult.
"""

from collections.abc import Iterable

import numpy as np

from jcaffe.formats.schema import BatchSampler, EmitConstraint, SampleConstraint

BOX = np.s_[:, 2:6]


def sample_crop(
    samplers: Iterable[BatchSampler], objects: np.ndarray, random: np.random.Generator
) -> np.ndarray | None:
    """Returns one of the crops that the samplers find, or None if they find none."""
    crops = [crop for each in samplers if each.use_original_image for crop in _crops(each, objects[BOX], random)]
    return crops[random.integers(len(crops))] if crops else None


def jittered_crop(jitter: float, keeps_aspect: bool, random: np.random.Generator) -> np.ndarray:
    """Returns MobileNet-YOLO's random crop, whose sides each lose up to `jitter`, up to half of that, or nothing."""
    most = jitter * random.choice([0, 0.5, 1], p=[0.2, 0.2, 0.6])
    sides = np.resize(random.uniform(1 - most, 1, 1 if keeps_aspect else 2), 2)
    starts = random.random(2) * (1 - sides)
    return np.concatenate([starts, starts + sides])


def _crops(sampler: BatchSampler, boxes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Tries `max_trials` crops, and returns the first `max_sample` that meet the sampler's constraint."""
    ranges, trials = sampler.sampler, sampler.max_trials
    scales = random.uniform(ranges.min_scale, ranges.max_scale, (trials, 1))
    ratios = random.uniform(ranges.min_aspect_ratio, ranges.max_aspect_ratio, (trials, 1)).clip(scales**2, scales**-2)
    sides = np.minimum(scales * ratios ** np.array([[0.5, -0.5]]), 1)
    starts = random.random((trials, 2)) * (1 - sides)
    crops = np.hstack([starts, starts + sides])
    return crops[_meets(sampler.sample_constraint, crops, boxes)][
        : sampler.max_sample if sampler.HasField("max_sample") else None
    ]


def _meets(constraint: SampleConstraint, crops: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Tells for each crop whether some box meets the constraint.

    In the fork only the first of the three measures that has a limit decides.
    """
    limits = {field.name: value for field, value in constraint.ListFields()}
    shared, of_crops, of_boxes = _shared(crops[:, None], boxes[None]), _area(crops)[:, None], _area(boxes)[None]
    wholes = {"jaccard_overlap": of_crops + of_boxes - shared, "sample_coverage": of_crops, "object_coverage": of_boxes}
    for name, whole in wholes.items():
        if limits.keys() & {f"min_{name}", f"max_{name}"}:
            measure = _fraction(shared, whole)
            return ((measure >= limits.get(f"min_{name}", 0)) & (measure <= limits.get(f"max_{name}", np.inf))).any(1)
    return np.ones(len(crops), bool)


def projected(objects: np.ndarray, window: np.ndarray, emit: EmitConstraint | None) -> np.ndarray:
    """Returns the objects that show in a window and meet `emit`, with their boxes clipped to it, as fractions of it."""
    boxes, moved = objects[BOX], objects.copy()
    moved[BOX] = ((boxes - np.tile(window[:2], 2)[None]) / np.tile(window[2:] - window[:2], 2)[None]).clip(0, 1)
    is_kept = _area(moved[BOX]) > 0
    if emit is not None and emit.emit_type == emit.CENTER:
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        is_kept &= ((centres >= window[None, :2]) & (centres <= window[None, 2:])).all(1)
    elif emit is not None:
        is_kept &= _fraction(_shared(boxes, window[None]), _area(boxes)) > emit.emit_overlap
    return moved[is_kept]


def _area(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(boxes[..., 2:] - boxes[..., :2], 0).prod(-1)


def _shared(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.maximum(
        np.minimum(boxes[..., 2:], others[..., 2:]) - np.maximum(boxes[..., :2], others[..., :2]), 0
    ).prod(-1)


def _fraction(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(part > 0, whole, 1)
