"""How cost grows with the number of layers: `python -m checks.depth [COUNT ...]`, by default 1,000 and 10,000.

The net alternates InnerProduct and ReLU. Figures are seconds of CPU time, over all threads.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

import jcaffe

_PAIR = """
layer {{ name: "fc{i}" type: "InnerProduct" bottom: "b{i}" top: "b{j}"
        inner_product_param {{ num_output: 8 weight_filler {{ type: "msra" }} }} }}
layer {{ name: "relu{i}" type: "ReLU" bottom: "b{j}" top: "b{j}" }}"""


def stages(count: int, folder: Path) -> Iterator[str]:
    """Does each stage, and then names it."""
    text = 'input: "b0" input_shape { dim: 1 dim: 8 }' + "".join(_PAIR.format(i=i, j=i + 1) for i in range(count // 2))
    definition, x = jcaffe.parse_net(text), np.ones((1, 8), np.float32)
    yield "parse"
    net = jcaffe.compile(definition)
    yield "compile"
    params, state = jax.block_until_ready(net.init(jax.random.key(0)))
    yield "init"
    net.save_weights(folder / "w.caffemodel", params, state)
    model = jcaffe.Model(net, *net.load_weights(folder / "w.caffemodel"))
    yield "save and load"
    jax.block_until_ready(model(x))
    yield "first call"
    for _ in range(100):
        jax.block_until_ready(model(x))
    yield "100 calls"


def main(counts: list[int]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        list(stages(2, Path(folder)))  # what is done once in a process
        for count in counts:
            start = time.process_time()
            for stage in stages(count, Path(folder)):
                print(f"{count:>7} layers  {stage:<14}{time.process_time() - start:8.2f} s", flush=True)
                start = time.process_time()


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [1000, 10_000])
