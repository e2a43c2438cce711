"""BatchNorm as the compiler runs it before an octree's pooling."""

from typing import Any

import jax.numpy as jnp

from jcaffe.kernels.octree_pooling import standardized_maximum
from jcaffe.layers.base import Tops
from jcaffe.layers.call import Call
from jcaffe.layers.normalization import BatchNorm
from jcaffe.layers.octree_base import NodeLayer, Nodes


class PooledBatchNorm(NodeLayer, BatchNorm):
    """Its top has a node for each group of siblings: the greatest of their normalised values."""

    def forward(self, call: Call, x: Any) -> Tops:  # type: ignore[override]
        nodes = Nodes.of(x)
        affine = call.blobs.get("absorbed", (jnp.ones(nodes.rows.shape[1]), jnp.zeros(nodes.rows.shape[1])))
        y, mean, variance = standardized_maximum(nodes.rows, nodes.height, self.eps, *affine)
        call.updates |= self._updated(call.blobs, mean, variance, nodes.height)
        return Nodes(y, None if nodes.count is None else nodes.count // 8).blob()
