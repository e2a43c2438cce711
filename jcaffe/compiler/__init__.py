"""Turns a definition into pure functions. It keeps no state, and knows no layer's mathematics.

`binding` builds the graph. For each request, `signature` finds the edges, `plan` picks the steps, `passes` optimise
them by the `tables`, and a `program` runs them in the `interpreter`. `jcaffe.runtime` compiles and caches programs.
"""

from jcaffe.compiler import tables, weights
from jcaffe.compiler.binding import build_graph
from jcaffe.compiler.dependencies import is_input, trace_back
from jcaffe.compiler.extents import Extents, takes_padding
from jcaffe.compiler.inference import infer_layer
from jcaffe.compiler.microbatches import per_sample_steps
from jcaffe.compiler.options import Options, is_x64_enabled, listed
from jcaffe.compiler.passes import fold_affine
from jcaffe.compiler.plan import Plan, make_plan
from jcaffe.compiler.program import Outputs, Program
from jcaffe.compiler.samples import batch_axes, follow_samples
from jcaffe.compiler.signature import Request, input_names, output_names, resolve
from jcaffe.compiler.slots import Tree, find, view
from jcaffe.compiler.steps import Prepared, Step
from jcaffe.compiler.values import BlobSpec, BlobValue, Value, as_blob

__all__ = [
    "BlobSpec",
    "BlobValue",
    "Extents",
    "Options",
    "Outputs",
    "Plan",
    "Prepared",
    "Program",
    "Request",
    "Step",
    "Tree",
    "Value",
    "as_blob",
    "batch_axes",
    "build_graph",
    "find",
    "fold_affine",
    "follow_samples",
    "infer_layer",
    "input_names",
    "is_input",
    "is_x64_enabled",
    "listed",
    "make_plan",
    "output_names",
    "per_sample_steps",
    "resolve",
    "tables",
    "takes_padding",
    "trace_back",
    "view",
    "weights",
]
