"""Defines `DataLayer`, the base class of a user's data layer. `jcaffe.data.custom_feed` calls its methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from jcaffe.formats import schema
from jcaffe.layers.checks import positive
from jcaffe.layers.data import FileSource


@dataclass(frozen=True)
class DataLayer(FileSource):
    """The base class of your own data layers. Write `records` and `read`, and register it with `jcaffe.layer`.

    jcaffe orders, batches and prefetches the samples. For further settings, add fields with defaults, and return
    `dataclasses.replace(super().parse(spec), ...)` from `parse`.

    Attributes:
        source: the `source` in the layer's `data_param`, such as a folder.
        batch_size: the `batch_size` in its `data_param`.
        is_training: whether the layer runs in the train phase.
        shuffle: whether each epoch takes the records in a new order. By default it is `is_training`.
    """

    is_training: bool
    shuffle: bool

    @classmethod
    def parse(cls, spec: schema.LayerParameter) -> Self:
        param, is_training = spec.data_param, spec.phase == schema.TRAIN
        batch_size = positive(param.batch_size, "data_param's batch_size")
        return cls((None,) * len(spec.top), param.source, batch_size, is_training, is_training)

    def records(self) -> Sequence[Any]:
        """Returns an entry for each sample, such as a file's name, in the same order at every call."""
        raise NotImplementedError("a DataLayer must define records(self).")

    def read(self, record: Any, random: np.random.Generator) -> tuple[ArrayLike, ...] | ArrayLike:
        """Returns one sample: a tuple with an array or a number for each top, or a single top's array.

        Several threads call it at once. If it draws only from `random`, a run can be repeated and resumed exactly.
        """
        raise NotImplementedError("a DataLayer must define read(self, record, random).")
