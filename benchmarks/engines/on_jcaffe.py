"""jcaffe, through its public functions."""

import jax
import numpy as np

import jcaffe
from benchmarks.rehearsal import take_gpu_path

VERSION = f"on JAX {jax.__version__} ({jax.devices()[0].device_kind})"


def choose_platform(case: dict) -> str:
    """Returns the platform whose kernels run this case. A rehearsal runs the GPU's on the CPU."""
    if case.get("device") != "rehearsal":
        return jax.default_backend()
    take_gpu_path()
    return "gpu"


class Inference:
    def __init__(self, case: dict, inputs: dict) -> None:
        choose_platform(case)
        self.inputs, self.outputs = inputs, case["outputs"]
        self.model = jcaffe.load(case["definition"], case["weights"], precision=case["precision"], outputs=self.outputs)

    def __call__(self) -> list:
        blobs = self.model(self.inputs)
        return [np.asarray(blobs[name]) for name in self.outputs]


class Training:
    def __init__(self, case: dict, inputs: dict) -> None:
        choose_platform(case)
        solver = jcaffe.Solver(case["solver_file"], precision=case["precision"])
        self.state = solver.init(jax.random.key(0), weights=case["weights"])
        self.step, self.batch = jax.jit(solver.step, donate_argnums=0), jax.device_put(inputs)

    def __call__(self) -> float:
        self.state, metrics = jax.block_until_ready(self.step(self.state, self.batch))
        return float(metrics["loss"])

    def weight(self, layer: str) -> np.ndarray:
        return np.asarray(self.state.params[layer]["weight"])
