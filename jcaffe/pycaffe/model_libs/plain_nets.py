"""Builds VGG-16 and ZFNet, whose layers form one chain."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from jcaffe.pycaffe.model_libs.blocks import FROZEN, with_bias
from jcaffe.pycaffe.net_spec import NetSpec
from jcaffe.pycaffe.net_spec import layers as L

_VGG_STAGES = (64, 2), (128, 2), (256, 3), (512, 3), (512, 3)  # channels and convolutions


@dataclass
class _Chain:
    """Adds each layer after the one before it."""

    net: NetSpec
    last: str

    def add(self, name: str, type_name: str, **settings: Any) -> None:
        self.net[name], self.last = getattr(L, type_name)(self.net[self.last], **settings), name

    def convolve(self, name: str, channels: int, kernel: int, **settings: Any) -> None:
        self.add(name, "Convolution", num_output=channels, kernel_size=kernel, **settings, **with_bias())

    def rectify(self, number: int | str) -> None:
        self.add(f"relu{number}", "ReLU", in_place=True)

    def pool(self, number: int, kernel: int, stride: int, **settings: Any) -> None:
        self.add(f"pool{number}", "Pooling", pool="MAX", kernel_size=kernel, stride=stride, **settings)

    def add_classifier(self, fc6: dict[str, int] | None, reduced: bool, dropout: bool) -> None:
        """Adds fc6 and fc7: convolutions if `fc6` gives the first one's window, or else inner products."""
        for number, window in (6, fc6), (7, {"kernel": 1}):
            if fc6 and window:
                self.convolve(f"fc{number}", 1024 if reduced else 4096, **window)
            else:
                self.add(f"fc{number}", "InnerProduct", num_output=4096)
            self.rectify(number)
            if dropout:
                self.add(f"drop{number}", "Dropout", dropout_ratio=0.5, in_place=True)

    def freeze(self, names: Iterable[str]) -> NetSpec:
        """Freezes those of the layers that the net has, and returns it."""
        for name in set(names).intersection(self.net):
            self.net.update(name, with_bias() | {"param": [FROZEN] * 2})
        return self.net


def VGGNetBody(
    net: NetSpec, from_layer: str, need_fc: bool = True, fully_conv: bool = False, reduced: bool = False,
    dilated: bool = False, nopool: bool = False, dropout: bool = True, freeze_layers: Iterable[str] = (),
    dilate_pool4: bool = False,
) -> NetSpec:  # fmt: skip
    """Adds VGG-16, up to relu5_3 or, with `need_fc`, up to fc7.

    `fully_conv` makes fc6 and fc7 convolutions, and `reduced` gives those 1,024 channels. `dilated` gives pool5, and
    `dilate_pool4` gives pool4, a stride of 1, and each dilates what follows. `nopool` convolves in place of pooling.
    """
    chain, dilation = _Chain(net, from_layer), 2 if dilate_pool4 and not nopool else 1
    for stage, (channels, count) in enumerate(_VGG_STAGES, start=1):
        window = {"pad": dilation, "dilation": dilation} if stage == 5 else {"pad": 1}
        for number in range(1, count + 1):
            chain.convolve(f"conv{stage}_{number}", channels, 3, **window)
            chain.rectify(f"{stage}_{number}")
        if stage == 5 and not need_fc:
            break
        keeps_size = (stage == 4 and dilation > 1) or (stage == 5 and dilated)
        if nopool:
            chain.convolve(f"conv{stage}_{count + 1}", channels, 3, pad=1, stride=1 if keeps_size else 2)
        elif keeps_size:
            chain.pool(stage, 3, 1, pad=1)
        else:
            chain.pool(stage, 2, 2)
    if need_fc:
        kernel, dilation = 3 if reduced else 7, dilation * (3 if reduced else 1) * (2 if dilated else 1)
        fc6 = {"kernel": kernel, "pad": kernel // 2 * dilation, "dilation": dilation}
        chain.add_classifier(fc6 if fully_conv else None, reduced, dropout)
    return chain.freeze(freeze_layers)


def ZFNetBody(
    net: NetSpec, from_layer: str, need_fc: bool = True, fully_conv: bool = False, reduced: bool = False,
    dilated: bool = False, dropout: bool = True, need_fc8: bool = False, freeze_layers: Iterable[str] = (),
) -> NetSpec:  # fmt: skip
    """Adds Zeiler and Fergus's net, with the options of `VGGNetBody`. `need_fc8` adds ImageNet's 1,000 classes."""
    chain = _Chain(net, from_layer)
    for stage, channels, kernel in (1, 96, 7), (2, 256, 5):
        chain.convolve(f"conv{stage}", channels, kernel, pad=kernel // 2, stride=2)
        chain.rectify(stage)
        chain.add(
            f"norm{stage}", "LRN", local_size=3, alpha=5e-5, beta=0.75, norm_region="WITHIN_CHANNEL", engine="CAFFE"
        )
        chain.pool(stage, 3, 2, pad=1)
    for stage, channels in (3, 384), (4, 384), (5, 256):
        chain.convolve(f"conv{stage}", channels, 3, pad=1)
        chain.rectify(stage)
    if need_fc:
        chain.pool(5, 3, 1 if dilated else 2, pad=1)
        fc6 = {"kernel": 3 if reduced else 6, "pad": 5 if dilated else 2}
        if dilated or reduced:
            fc6["dilation"] = 5 if dilated and reduced else 2
        chain.add_classifier(fc6 if fully_conv else None, reduced, dropout)
    if need_fc8:
        if fully_conv:
            chain.convolve("fc8", 1000, 1)
        else:
            chain.add("fc8", "InnerProduct", num_output=1000)
        chain.add("prob", "Softmax")
    return chain.freeze(freeze_layers)
