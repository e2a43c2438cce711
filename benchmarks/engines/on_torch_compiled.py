"""PyTorch under `torch.compile`, channels-last."""

import torch

from benchmarks.engines import on_torch

VERSION = on_torch.VERSION


class Compiled(on_torch.Net):
    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        torch.compiler.reset()  # or after a few nets it would give up and run eagerly
        self.forward = torch.compile(self.forward, fullgraph=True, dynamic=False)


class Inference(Compiled, on_torch.Inference):
    pass


class Training(Compiled, on_torch.Training):
    pass
