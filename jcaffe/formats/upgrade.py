"""Converts the V0 and V1 forms of a net, and net-level inputs, to the current form."""

from itertools import zip_longest
from typing import Any

from google.protobuf.message import Message

from jcaffe.errors import DefinitionError, suggest
from jcaffe.formats.schema import BlobShape, LayerParameter, NetParameter, V0LayerParameter, V1LayerParameter

# A V1 type is its enum name in camel case, except for these.
_V1_TYPES = {
    "ABSVAL": "AbsVal",
    "ARGMAX": "ArgMax",
    "BNLL": "BNLL",
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
    "IM2COL": "Im2col",
    "LRN": "LRN",
    "MVN": "MVN",
    "NONE": "",
    "RELU": "ReLU",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    "TANH": "TanH",
}
# A V0 type is its V1 enum name in lower case, except for these.
_V0_TYPES = {"conv": "CONVOLUTION", "images": "IMAGE_DATA", "innerproduct": "INNER_PRODUCT", "pool": "POOLING"}
# A V0 setting keeps its name inside its layer's parameter block, except for these.
_V0_FIELDS = {
    "batchsize": "batch_size",
    "biasterm": "bias_term",
    "cropsize": "crop_size",
    "kernelsize": "kernel_size",
    "meanfile": "mean_file",
    "shuffle_images": "shuffle",
}
TRANSFORM_FIELDS = ("scale", "mean_file", "crop_size", "mirror")


def current_net(old: NetParameter) -> NetParameter:
    """Returns the whole net in the current form, as Caffe's tools for upgrading write it."""
    kept = {field.name: value for field, value in old.ListFields() if not field.name.startswith(("layer", "input"))}
    new = NetParameter(layer=current_layers(old).values(), **kept)
    for layer in new.layer:
        if layer.type == "BatchNorm" and len(layer.param) == 3:
            for param in layer.param:
                param.lr_mult = param.decay_mult = 0
    return new


def current_layers(net: NetParameter) -> dict[int, LayerParameter]:
    """Returns the net's layers in the current form, by their index in its list. Net-level inputs become layer -1."""
    if net.layer and net.layers:
        raise DefinitionError('the net has both "layer" and the older "layers". Write every layer in one form.')
    layers = {-1: inputs} if (inputs := _input_layer(net)).top else {}
    layers |= dict(enumerate(net.layer))
    return layers | {index: _from_v1(old) for index, old in _fold_padding(net).items()}


def _input_layer(net: NetParameter) -> LayerParameter:
    """Converts net-level inputs to an Input layer.

    As in Caffe, `input_shape` takes precedence over `input_dim`, and shapes that are left over belong to no input.
    """
    count, dims, shapes = len(net.input), net.input_dim, list(net.input_shape)
    if not (shapes or dims):  # a name with no shape gives way to a data layer that has it
        made = {top for layer in net.layer or net.layers if not layer.bottom for top in layer.top}
        names = [name for name in net.input if name not in made]
        return LayerParameter(name="input", type="Input", top=names, input_param={})
    if shapes and len(shapes) < count:
        raise DefinitionError(f"{count} inputs need one input_shape each, but there are {len(shapes)}.")
    if count and not shapes and (len(dims) < 4 * count or len(dims) % 4):
        raise DefinitionError(
            f"{count} inputs need {4 * count} input_dim values, but there are {len(dims)}. "
            "For other than four axes, use input_shape."
        )
    shapes = shapes or [BlobShape(dim=dims[i : i + 4]) for i in range(0, len(dims), 4)]
    return LayerParameter(name="input", type="Input", top=net.input, input_param={"shape": shapes[:count]})


def _fold_padding(net: NetParameter) -> dict[int, V1LayerParameter]:
    """Folds each V0 padding layer into the `pad` of the layers that read it. Returns the other layers by index."""
    layers: dict[int, V1LayerParameter] = {}
    paddings: dict[str, V1LayerParameter | None] = {}
    for index, original in enumerate(net.layers):
        layer = V1LayerParameter.FromString(original.SerializeToString())
        for port, padding in enumerate(map(paddings.get, original.bottom)):
            if padding is None:
                continue
            if layer.layer.type not in ("conv", "pool") or len(padding.bottom) != 1:
                raise DefinitionError(
                    f'padding layer "{padding.layer.name}" must have one bottom, and feed only conv and pool layers.'
                )
            layer.bottom[port], layer.layer.pad = padding.bottom[0], padding.layer.pad
        if layer.layer.type == "padding":
            paddings |= dict.fromkeys(layer.top, layer)
        else:
            paddings |= dict.fromkeys(layer.top)
            layers[index] = layer
    return layers


def _from_v1(old: V1LayerParameter) -> LayerParameter:
    if old.HasField("layer"):
        _lift_v0(old.layer, old)
    name = V1LayerParameter.LayerType.Name(old.type)
    layer = LayerParameter(type=_V1_TYPES.get(name, name.title().replace("_", "")))
    for field, value in old.ListFields():
        if field.name not in ("layer", "type", "param", "blob_share_mode", "blobs_lr", "weight_decay"):
            _assign(layer, field.name, value)
    for shared_as, mode, lr_mult, decay_mult in zip_longest(
        old.param, old.blob_share_mode, old.blobs_lr, old.weight_decay
    ):
        layer.param.add(name=shared_as, share_mode=mode, lr_mult=lr_mult, decay_mult=decay_mult)
    for block in (layer.data_param, layer.image_data_param, layer.window_data_param):
        for field, value in block.ListFields():
            if field.name in TRANSFORM_FIELDS:
                setattr(layer.transform_param, field.name, value)
                block.ClearField(field.name)
    return layer


def _lift_v0(old: V0LayerParameter, layer: V1LayerParameter) -> None:
    """Moves the flat settings of a V0 layer into the V1 layer that holds it."""
    type_name = _V0_TYPES.get(old.type, old.type.upper())
    if type_name not in (known := V1LayerParameter.LayerType.keys()):
        hint = suggest(old.type, [*_V0_TYPES, *map(str.lower, known)])
        raise DefinitionError(f'layer "{old.name}": Not supported: the V0 layer type "{old.type}".{hint}')
    _assign(layer, "type", V1LayerParameter.LayerType.Value(type_name))
    block = getattr(layer, f"{type_name.lower()}_param", None)
    for field, value in old.ListFields():
        name = _V0_FIELDS.get(field.name, field.name.removeprefix("det_"))
        if name in ("name", "blobs", "blobs_lr", "weight_decay", "hdf5_output_param"):
            _assign(layer, name, value)
        elif name in TRANSFORM_FIELDS:
            _assign(layer.transform_param, name, value)
        elif block is not None and name in block.DESCRIPTOR.fields_by_name:  # Caffe ignores the others too
            if name in ("new_height", "new_width") and value < 0:  # which only V0 lets be negative
                raise DefinitionError(f'layer "{old.name}": its {name} is {value}, but cannot be negative.')
            _assign(block, name, value)


def _assign(message: Message, name: str, value: Any) -> None:
    """Sets a field of any kind. One value serves for a repeated field."""
    target = getattr(message, name)
    if isinstance(target, Message):
        target.CopyFrom(value)
    elif hasattr(target, "extend"):
        target.extend([value] if isinstance(value, int) else value)
    else:
        setattr(message, name, value)
