"""Defines the layers that read and write files. They hold settings only: `jcaffe.data` does the reading and writing."""

import copy
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Self

from google.protobuf.message import Message

from jcaffe.errors import DefinitionError
from jcaffe.formats import schema
from jcaffe.formats.schema import DataParameter, LayerParameter
from jcaffe.formats.upgrade import TRANSFORM_FIELDS
from jcaffe.graph import Shape
from jcaffe.layers.checks import positive
from jcaffe.layers.registry import layer
from jcaffe.layers.shape import Silence
from jcaffe.layers.sources import Source

SSD_TRANSFORMS = ("resize_param", "emit_constraint", "distort_param", "expand_param")
_READERS = dict.fromkeys(SSD_TRANSFORMS, "AnnotatedData") | dict.fromkeys(
    ("scale_factors", "crop_height", "crop_width"), "ImageSegData"
)


@dataclass(frozen=True)
class Transformation:
    """The preprocessing that a data layer's `transform_param` asks for."""

    scale: float = 1.0
    mean_values: tuple[float, ...] = ()
    mean_file: str = ""
    crop_size: int = 0
    random_crop: bool = False
    mirror: bool = False  # at random, in both phases

    @classmethod
    def parse(cls, spec: LayerParameter, own: Message, also: Container[str] = ()) -> Self:
        """Reads a layer's `transform_param`.

        `own` is the layer's own block, where the older `layers` form had these settings. Raises `DefinitionError` if
        one is given only there, if there are two means, or for a fork's setting that the layer does not `also` read.
        """
        param = spec.transform_param
        for name in TRANSFORM_FIELDS:
            if own.HasField(name) and getattr(own, name) != getattr(param, name) and not param.HasField(name):
                raise DefinitionError(
                    f"its {name} is outside transform_param, where Caffe 1.0 silently ignores it. Move it into "
                    "transform_param to apply it, or remove it to get Caffe 1.0's values."
                )
        for name in (field.name for field, _ in param.ListFields()):
            if name in _READERS and name not in also:
                raise DefinitionError(f"Not supported: {name} in this type of layer. Only {_READERS[name]} applies it.")
        if param.mean_file and param.mean_value:
            raise DefinitionError("it has both mean_file and mean_value. Keep one.")
        training = spec.phase == schema.TRAIN
        return cls(param.scale, tuple(param.mean_value), param.mean_file, param.crop_size, training, param.mirror)


@dataclass(frozen=True)
class FileSource(Source):
    """A layer whose tops are batches of records. Shapes that the user does not give come from the first record."""

    source: str
    batch_size: int


@dataclass(frozen=True)
class ImageSource(FileSource):
    """A layer whose tops are images (N, C, H, W) and, optionally, their labels (N,)."""

    transformation: Transformation
    colour: bool | None  # None: as each image is stored

    top_count = range(1, 3)

    def sized(self, given: Sequence[Shape | None]) -> Self:
        data, *labels = given
        return super().sized([data, *(label or (data and data[:1]) for label in labels)])


@layer("Data")
@dataclass(frozen=True)
class Data(ImageSource):
    """Reads the records of a database, in the order of their keys. As in Caffe 1.0, `rand_skip` has no effect here."""

    backend: str

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param, transform = spec.data_param, spec.transform_param
        if transform.force_color and transform.force_gray:
            raise DefinitionError("it has both force_color and force_gray. Keep one.")
        colour = transform.force_color if transform.force_color or transform.force_gray else None
        backend = DataParameter.DB.Name(param.backend).lower()
        return cls(*_file_source_fields(spec, param), Transformation.parse(spec, param), colour, backend)


@layer("ImageData")
@dataclass(frozen=True)
class ImageData(ImageSource):
    """Reads the images that a text file lists, each with its label."""

    root_folder: str
    size: tuple[int, int] | None
    shuffle: bool
    rand_skip: int

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.image_data_param
        if param.label_type != param.IMAGE:
            raise DefinitionError("Not supported: label_type in this type of layer. Only ImageSegData applies it.")
        if bool(param.new_height) != bool(param.new_width):
            raise DefinitionError("it has only one of new_height and new_width. Give both, or neither.")
        size = (param.new_height, param.new_width) if param.new_height else None
        settings = param.is_color, param.root_folder, size, param.shuffle, param.rand_skip
        shapes, source, batch_size = _file_source_fields(spec, param)
        return cls(shapes, source, batch_size, Transformation.parse(spec, param), *settings)


@layer("WindowData")
@dataclass(frozen=True)
class WindowData(ImageSource):
    """Reads random regions of objects and of background, as R-CNN does, and resizes each to `crop_size`."""

    root_folder: str
    fg_threshold: float  # the least overlap of an object
    bg_threshold: float  # background has less
    fg_fraction: float  # the objects' share of a batch
    context_pad: int  # a margin around the window, in pixels of the crop
    is_square: bool  # a window first grows to a square, so that it is not distorted
    draws: bool = True  # if not, it reads each object and background window in turn

    top_count = range(2, 3)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param, without_scale = spec.window_data_param, copy.deepcopy(spec.window_data_param)
        without_scale.ClearField("scale")
        own = Transformation.parse(spec, without_scale)
        if own.scale not in (1, param.scale) and not param.HasField("scale"):
            raise DefinitionError(
                "its scale is in transform_param, where Caffe 1.0's WindowData silently ignores it. Move it into "
                "window_data_param to apply it, or remove it to get Caffe 1.0's values."
            )
        if 2 * param.context_pad >= (size := positive(own.crop_size, "crop_size")):
            raise DefinitionError(f"its context_pad is {param.context_pad}, but must be below half of {size}.")
        if param.crop_mode not in ("warp", "square"):
            raise DefinitionError(f'its crop_mode is "{param.crop_mode}", but must be "warp" or "square".')
        if not 0 <= param.fg_fraction <= 1:
            raise DefinitionError(f"its fg_fraction is {param.fg_fraction:g}, but must be from 0 to 1.")
        batch = positive(param.batch_size, "batch_size")
        shapes, transformation = ((batch, 3, size, size), (batch,)), replace(own, scale=param.scale)
        settings = param.root_folder, param.fg_threshold, param.bg_threshold, param.fg_fraction, param.context_pad
        return cls(shapes, param.source, batch, transformation, True, *settings, param.crop_mode == "square")


@layer("HDF5Data")
@dataclass(frozen=True)
class HDF5Data(FileSource):
    """Reads the rows of the HDF5 files that a text file lists. Each top is the dataset of the same name."""

    shuffle: bool

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        if spec.HasField("transform_param"):
            raise DefinitionError("HDF5Data takes no transform_param. Remove it, and add a Power or Scale layer.")
        return cls(*_file_source_fields(spec, spec.hdf5_data_param), spec.hdf5_data_param.shuffle)


@layer("HDF5Output")
@dataclass(frozen=True)
class HDF5Output(Silence):
    """Makes its bottoms outputs of the net. The commands write them to a file, as "data" and "label"."""

    file_name: str

    bottom_count = range(2, 3)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        if not spec.hdf5_output_param.file_name:
            raise DefinitionError("it has no file_name. Give one in hdf5_output_param.")
        return cls(spec.hdf5_output_param.file_name)


def _file_source_fields(
    spec: LayerParameter, param: DataParameter | schema.ImageDataParameter | schema.HDF5DataParameter
) -> tuple[tuple[None, ...], str, int]:
    return (None,) * len(spec.top), param.source, positive(param.batch_size, "batch_size")
