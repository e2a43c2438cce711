"""Edits a model and keeps its weights. Each function returns a new `Model`, and leaves its argument as it was."""

from jcaffe.surgery.convolutions import inner_product_to_convolution
from jcaffe.surgery.deployment import deploy
from jcaffe.surgery.editing import freeze, rename
from jcaffe.surgery.folding import fold_batch_norm
from jcaffe.surgery.insertion import insert, replace
from jcaffe.surgery.pruning import prune
from jcaffe.surgery.removal import remove
from jcaffe.surgery.weights import transplant

__all__ = [
    "deploy",
    "fold_batch_norm",
    "freeze",
    "inner_product_to_convolution",
    "insert",
    "prune",
    "remove",
    "rename",
    "replace",
    "transplant",
]
