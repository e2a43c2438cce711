"""Defines the forks' layers that read images with label maps. `jcaffe.data.segmentation_feed` does the reading."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import ImageDataParameter, LayerParameter
from jcaffe.graph import Shape
from jcaffe.layers.checks import positive
from jcaffe.layers.data import ImageSource, Transformation
from jcaffe.layers.registry import layer


@dataclass(frozen=True)
class SegmentationSource(ImageSource):
    """The base of layers whose tops are images (N, C, H, W) and their label maps (N, 1, H, W).

    Each pair is resized, scaled, padded, cropped and mirrored alike, in that order.
    """

    root_folder: str
    shuffle: bool
    rand_skip: int
    size: Shape | None
    crop: Shape | None
    labels: str = "PIXEL"  # as the list gives them: a label map, one label for the IMAGE, or NONE
    scale_factors: tuple[float, ...] = ()  # of which each image gets one, at random
    ignore_label: int | None = None  # if given, it pads a label map that is smaller than the crop
    keeps_all_pixels: bool = False  # a crop that would cut the image is an error

    top_count = range(2, 3)
    is_binary: ClassVar[bool] = False  # a label map is a grey image, in which 255 is 1
    subtracts_last: ClassVar[bool] = False  # a mean image applies after the crop and the mirror, not before them

    @classmethod
    def of(
        cls, spec: LayerParameter, param: Any, transformation: Transformation, crop: Shape | None, **more: Any
    ) -> Self:
        """Reads the settings that the forks share, from the layer's own block `param`."""
        shapes, batch, size = (None,) * len(spec.top), positive(param.batch_size, "batch_size"), _size(param, "new")
        settings = param.is_color, param.root_folder, param.shuffle, param.rand_skip, size, crop
        return cls(shapes, param.source, batch, replace(transformation, crop_size=0), *settings, **more)

    def sized(self, given: Sequence[Shape | None]) -> Self:
        data = given[0]
        usual = [data, data and (data[0], 1, *data[2:]), data and (data[0], 1, 1, 2)]
        return super().sized([shape or default for shape, default in zip(given, usual, strict=False)])


def _size(param: Any, stem: str) -> Shape | None:
    size = getattr(param, f"{stem}_height"), getattr(param, f"{stem}_width")
    if any(size) and not all(size):
        raise DefinitionError(f"it has only one of {stem}_height and {stem}_width. Give both, or neither.")
    return size if all(size) else None


def _square(transformation: Transformation) -> Shape | None:
    return (transformation.crop_size,) * 2 if transformation.crop_size else None


@layer("DenseImageData")
class DenseImageData(SegmentationSource):
    """Reads the images and label maps that a text file lists, as SegNet does. It crops at random in both phases."""

    subtracts_last = True

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param, own = spec.dense_image_data_param, Transformation.parse(spec, ImageDataParameter())
        if own.crop_size or own.mirror:
            raise DefinitionError(
                "give crop_height, crop_width and mirror in dense_image_data_param, not transform_param."
            )
        return cls.of(spec, param, replace(own, mirror=param.mirror, random_crop=True), _size(param, "crop"))


@layer("ImageLabelmapData")
class ImageLabelmapData(SegmentationSource):
    """Reads the images and edge maps that a text file lists, as HED does.

    A grey level from 128 on is 1. The crop is random in either phase.
    """

    is_binary = True

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        own = Transformation.parse(spec, spec.image_data_param)
        return cls.of(spec, spec.image_data_param, replace(own, random_crop=True), _square(own))


@layer("ImageSegData")
class ImageSegData(SegmentationSource):
    """Reads the images and label maps that a text file lists, as DeepLab does, and pads them to the crop.

    A third top, (N, 1, 1, 2), has each image's height and width before scaling, or the crop's if that is less.
    """

    top_count = range(1, 4)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param, transform = spec.image_data_param, spec.transform_param
        own = Transformation.parse(spec, param, also=("scale_factors", "crop_height", "crop_width"))
        if own.mean_file and transform.scale_factors:
            raise DefinitionError("Not supported: a mean_file with scale_factors. Give mean_value.")
        if not all(0 < factor <= 16 for factor in transform.scale_factors):
            raise DefinitionError(
                f"its scale_factors are {transform.scale_factors}, but must be above 0 and at most 16."
            )
        if (crop := _size(transform, "crop")) and own.crop_size:
            raise DefinitionError("it has crop_size as well as crop_height and crop_width. Give one or the other.")
        if not 0 <= param.ignore_label <= 255:
            raise DefinitionError(f"its ignore_label is {param.ignore_label}, but must be from 0 to 255.")
        more = {"scale_factors": tuple(transform.scale_factors), "ignore_label": param.ignore_label}
        return cls.of(spec, param, own, crop or _square(own), labels=param.LabelType.Name(param.label_type), **more)
