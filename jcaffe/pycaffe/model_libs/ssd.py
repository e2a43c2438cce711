"""Builds SSD's data layer, and the head that predicts boxes from several feature maps."""

from collections.abc import Mapping, Sequence
from typing import Any

from jcaffe.errors import DefinitionError
from jcaffe.pycaffe.model_libs.blocks import ConvBNLayer, Sizes, as_list
from jcaffe.pycaffe.net_spec import NetSpec
from jcaffe.pycaffe.net_spec import layers as L
from jcaffe.pycaffe.net_spec import params as P


def CreateAnnotatedDataLayer(
    source: str, batch_size: int = 32, backend: int = P.Data.LMDB, output_label: bool = True, train: bool = True,
    label_map_file: str = "", anno_type: int | None = None, transform_param: Mapping[str, Any] | None = None,
    batch_sampler: Sequence[Mapping[str, Any]] = ({},),
) -> Any:  # fmt: skip
    """Returns the tops of an AnnotatedData layer called "data": its images and, with `output_label`, their boxes."""
    return L.AnnotatedData(
        name="data",
        ntop=2 if output_label else 1,
        include={"phase": "TRAIN" if train else "TEST"},
        transform_param=transform_param,
        data_param={"source": source, "batch_size": batch_size, "backend": backend},
        annotated_data_param={"batch_sampler": batch_sampler, "label_map_file": label_map_file, "anno_type": anno_type},
    )


def CreateMultiBoxHead(
    net: NetSpec, data_layer: str = "data", num_classes: int = 0, from_layers: Sequence[str] = (),
    use_objectness: bool = False, normalizations: Sequence[float] = (), use_batchnorm: bool = True, lr_mult: float = 1,
    use_scale: bool = True, min_sizes: Sequence[Any] = (), max_sizes: Sequence[Any] = (),
    prior_variance: Sequence[float] = (0.1,), aspect_ratios: Sequence[Any] = (), steps: Sequence[float] = (),
    img_height: int = 0, img_width: int = 0, share_location: bool = True, flip: bool = True, clip: bool = True,
    offset: float = 0.5, inter_layer_depth: Sequence[int] = (), kernel_size: Sizes = 1, pad: Sizes = 0,
    conf_postfix: str = "", loc_postfix: str = "", **bn_param: Any,
) -> list[Any]:  # fmt: skip
    """Adds offsets, scores and priors for each of `from_layers`. Returns mbox_loc, mbox_conf and mbox_priorbox.

    With `use_objectness`, mbox_objectness follows them. `min_sizes` has an entry for each layer, as have `max_sizes`,
    `aspect_ratios`, `steps`, `normalizations` (-1 for none) and `inter_layer_depth` (0 for none) if they are given.
    As in the fork, `use_scale` changes no layer, so that its published weights fit.
    """
    if not num_classes or num_classes < 1:
        raise DefinitionError(f"CreateMultiBoxHead needs a num_classes above 0, not {num_classes!r}.")

    def each(name: str, values: Sequence[Any], default: Any = None) -> Sequence[Any]:
        if len(values) != len(from_layers) and (len(values) or default is None):
            raise DefinitionError(f"{name} has {len(values)} entries, but from_layers has {len(from_layers)}.")
        return values if len(values) else [default] * len(from_layers)

    def convolve(bottom: str, name: str, use_relu: bool, channels: int, kernel: Sizes, padding: Sizes) -> str:
        ConvBNLayer(
            net, bottom, name, use_batchnorm, use_relu, channels, kernel, padding, 1, lr_mult=lr_mult, **bn_param
        )
        return name

    def predict(bottom: str, what: str, channels: int) -> Any:
        name = convolve(bottom, f"{bottom}_mbox_{what}", False, channels, kernel_size, pad)
        net[f"{name}_perm"] = L.Permute(net[name], order=[0, 2, 3, 1])
        net[f"{name}_flat"] = L.Flatten(net[f"{name}_perm"], axis=1)
        return net[f"{name}_flat"]

    common = {"clip": clip, "variance": prior_variance, "offset": offset}
    if img_height and img_width:
        common |= {"img_size": img_height} if img_height == img_width else {"img_h": img_height, "img_w": img_width}
    parts: dict[str, list[Any]] = {"loc": [], "conf": [], "priorbox": []}
    for top, norm, depth, least, most, ratios, step in zip(
        from_layers,
        each("normalizations", normalizations, -1),
        each("inter_layer_depth", inter_layer_depth, 0),
        map(as_list, each("min_sizes", min_sizes)),
        map(as_list, each("max_sizes", max_sizes, [])),
        map(as_list, each("aspect_ratios", aspect_ratios, [])),
        each("steps", steps, 0),
        strict=True,
    ):
        if most and len(most) != len(least):
            raise DefinitionError(f'"{top}" needs a max_size for each min_size, but has {most} for {least}.')
        if norm != -1:
            filler = {"type": "constant", "value": norm}
            net[f"{top}_norm"] = L.Normalize(net[top], scale_filler=filler, across_spatial=False, channel_shared=False)
            top = f"{top}_norm"
        if depth > 0:
            top = convolve(top, f"{top}_inter", True, depth, 3, 1)
        priors = len(least) * (1 + len(ratios) * (2 if flip else 1)) + len(most)  # for each cell
        parts["loc"].append(predict(top, f"loc{loc_postfix}", priors * 4 * (1 if share_location else num_classes)))
        parts["conf"].append(predict(top, f"conf{conf_postfix}", priors * num_classes))
        own = {"min_size": least, "max_size": most, "aspect_ratio": ratios, "flip": flip if ratios else None}
        net[f"{top}_mbox_priorbox"] = L.PriorBox(net[top], net[data_layer], step=step or None, **own, **common)
        parts["priorbox"].append(net[f"{top}_mbox_priorbox"])
        if use_objectness:
            parts.setdefault("objectness", []).append(predict(top, "objectness", priors * 2))
    for what, tops in parts.items():
        net[f"mbox_{what}"] = L.Concat(*tops, axis=2 if what == "priorbox" else 1)
    return [net[f"mbox_{what}"] for what in parts]
