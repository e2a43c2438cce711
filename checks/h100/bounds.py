"""Holds jcaffe's programs for the H100 to their bounds. Each check yields pairs of a bound and whether it holds."""

import jcaffe
from benchmarks import cases, nets
from checks.h100 import card, detectors, in_flax, programs
from checks.h100.cost import cost

BATCH = 256
_FEW_ALL_REDUCES = 8


def measured(title, program):
    print((found := cost(program)).row(title), flush=True)
    return found


def training(name):
    ours = measured(f"{name}, training step", programs.training_step(name, BATCH))
    step, arguments = in_flax.training(name, BATCH)
    theirs = measured(f"{name}, in Flax", card.compile(step, *card.placed(arguments, card.devices()), donate_argnums=0))
    yield f"{name} moves no more than in Flax", ours.moved <= theirs.moved
    yield f"{name} holds no more than in Flax", ours.held <= theirs.held
    if name == "resnet50":
        lean = measured(f"{name}, with remat", programs.training_step(name, BATCH, remat=True))
        yield "remat at least halves the memory", lean.held <= ours.held / 2


def eight_cards():
    found = measured("resnet50, on 8 cards", programs.training_step("resnet50", BATCH, cards=8)).collectives
    yield (
        "eight cards use all-reduces alone, and few",
        set(found) == {"all-reduce"} and found.total() <= _FEW_ALL_REDUCES,
    )


def inference():
    net = jcaffe.compile(cases.with_batch(nets.definition("mobilenet"), BATCH), platform="gpu", precision="bfloat16")
    found = measured("mobilenet, inference", programs.forward(net, programs.inputs_of(net)))
    convolutions = sum(node.type == "Convolution" for node in net.graph)
    # The others arrange and pad the image and the first weights, pool, and take the softmax.
    yield (
        "each convolution is one kernel with its bias and ReLU, and weights need none",
        len(found.kernels) <= convolutions + 8,
    )


def detection():
    for title, definition in (("SSD", detectors.ssd(8)), ("Faster R-CNN", detectors.faster_rcnn(2))):
        net = jcaffe.compile(definition, platform="gpu")
        found = measured(f"{title}'s head", programs.forward(net, programs.inputs_of(net)))
        yield f"{title} has at most one loop, for all images", found.loops + found.polled_loops <= 1


def run():
    """Prints the costs and then the bounds. Returns how many do not hold."""
    parts = *map(training, ("resnet50", "googlenet", "mobilenet")), eight_cards(), inference(), detection()
    checked = [bound for part in parts for bound in part]
    for bound, holds in checked:
        print("holds:" if holds else "FAILED:", bound)
    return sum(not holds for _, holds in checked)
