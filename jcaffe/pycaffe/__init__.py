"""pycaffe over jcaffe: `import jcaffe.pycaffe as caffe`, or `python -m jcaffe.pycaffe SCRIPT` with no edit at all."""

from jcaffe.formats.schema import TEST, TRAIN
from jcaffe.pycaffe import io, proto
from jcaffe.pycaffe.classifier import Classifier
from jcaffe.pycaffe.net import Net
from jcaffe.pycaffe.net_spec import NetSpec, layers, params, to_proto
from jcaffe.pycaffe.python_layer import Layer
from jcaffe.pycaffe.runtime import (
    Timer,
    has_nccl,
    init_log,
    layer_type_list,
    log,
    set_device,
    set_mode_cpu,
    set_mode_gpu,
    set_random_seed,
)
from jcaffe.pycaffe.solver import (
    AdaDeltaSolver,
    AdaGradSolver,
    AdamSolver,
    NesterovSolver,
    RMSPropSolver,
    SGDSolver,
    get_solver,
)

__version__ = "1.0.0"  # of the Caffe whose interface this is

__all__ = [
    "TEST",
    "TRAIN",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "Classifier",
    "Layer",
    "NesterovSolver",
    "Net",
    "NetSpec",
    "RMSPropSolver",
    "SGDSolver",
    "Timer",
    "get_solver",
    "has_nccl",
    "init_log",
    "io",
    "layer_type_list",
    "layers",
    "log",
    "params",
    "proto",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_random_seed",
    "to_proto",
]
