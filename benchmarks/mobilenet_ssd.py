"""MobileNet-SSD's training net, for 300x300 images and PASCAL VOC's twenty classes."""

from jcaffe import pycaffe as caffe
from jcaffe.formats.schema import NetParameter
from jcaffe.pycaffe.model_libs import ConvBNLayer, CreateAnnotatedDataLayer, CreateMultiBoxHead, L

CLASSES = 21
_CROPS = {"min_scale": 0.3, "min_aspect_ratio": 0.5, "max_aspect_ratio": 2}
_OVERLAPS = [*({"min_jaccard_overlap": tenths / 10} for tenths in range(1, 10, 2)), {"max_jaccard_overlap": 1}]
_SAMPLERS = [{"max_sample": 1, "max_trials": 1}] + [
    {"sampler": _CROPS, "sample_constraint": overlap, "max_sample": 1, "max_trials": 50} for overlap in _OVERLAPS
]
_TRANSFORM = {
    "scale": 1 / 127.5,
    "mean_value": [127.5] * 3,
    "mirror": True,
    "resize_param": {"height": 300, "width": 300, "interp_mode": ["LINEAR", "AREA", "NEAREST", "CUBIC", "LANCZOS4"]},
    "emit_constraint": {"emit_type": "CENTER"},
    "expand_param": {"prob": 0.5, "max_expand_ratio": 4},
    "distort_param": {
        **{f"{what}_prob": 0.5 for what in ("brightness", "contrast", "hue", "saturation")},
        "brightness_delta": 32,
        "contrast_lower": 0.5,
        "contrast_upper": 1.5,
        "hue_delta": 18,
        "saturation_lower": 0.5,
        "saturation_upper": 1.5,
    },
}


def mobilenet_ssd() -> NetParameter:
    net = caffe.NetSpec()
    net.data, net.label = CreateAnnotatedDataLayer("", 24, transform_param=_TRANSFORM, batch_sampler=_SAMPLERS)
    tops = ["data"]

    def convolve(channels: int, kernel: int, stride: int = 1, group: int = 1) -> str:
        ConvBNLayer(net, tops[-1], name := f"conv{len(tops)}", True, True, channels, kernel, kernel // 2, stride)
        net.update(name, {"group": group, "weight_filler": {"type": "msra"}})
        tops.append(name)
        return name

    convolve(channels := 32, 3, stride=2)
    maps = []
    for width, blocks, first_stride in (64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2):
        for block in range(blocks):
            convolve(channels, 3, 1 if block else first_stride, group=channels)
            convolve(channels := width, 1)
        maps.append(tops[-1])
    for width in 512, 256, 256, 128:
        convolve(width // 2, 1)
        maps.append(convolve(width, 3, stride=2))

    sizes = list(range(60, 300, 45))
    head = CreateMultiBoxHead(
        net,
        num_classes=CLASSES,
        from_layers=maps[-6:],
        use_batchnorm=False,
        min_sizes=sizes,
        max_sizes=[[], *sizes[2:], 300],
        aspect_ratios=[2] + [[2, 3]] * 5,
        prior_variance=[0.1, 0.1, 0.2, 0.2],
        clip=False,
    )
    loss = {"num_classes": CLASSES, "code_type": "CENTER_SIZE"}
    net.loss = L.MultiBoxLoss(*head, net.label, propagate_down=[True, True, False, False], **loss)
    return NetParameter(name="MobileNet-SSD", layer=net.to_proto().layer)
