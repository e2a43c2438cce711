"""A small model with a frozen layer, BatchNorm and Dropout."""

import jax

import jcaffe
from tests.training.nets import BATCH_NORM, DROPOUT, samples, small

BATCH = samples(4)


def spec(middle=BATCH_NORM + DROPOUT):
    n = jcaffe.NetSpec(small(middle=middle))
    n.freeze("fc1")
    n.update("fc2", param=[{"lr_mult": 1}, {"lr_mult": 2, "decay_mult": 0}])
    return n


def partly_frozen(middle=BATCH_NORM + DROPOUT, **options):
    net = jcaffe.compile(spec(middle), **options)
    params, state = net.init(jax.random.key(0))
    return jcaffe.Model(net, params, jax.tree.map(lambda x: x + 0.5, state))
