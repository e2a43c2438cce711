"""ResNet-50, GoogLeNet and MobileNet as a user of Flax would write them, in bfloat16 with float32 weights."""

from functools import partial

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn

from benchmarks.nets import INCEPTION_MODULES

Conv, Dense = partial(nn.Conv, dtype=jnp.bfloat16), partial(nn.Dense, dtype=jnp.bfloat16)


def normalised(x, channels, size, stride=1, groups=1):
    x = Conv(channels, (size, size), stride, size // 2, feature_group_count=groups, use_bias=False)(x)
    return nn.BatchNorm(use_running_average=False, dtype=jnp.bfloat16)(x)


def rectified(x, channels, size, stride=1):
    return nn.relu(Conv(channels, (size, size), stride, size // 2)(x))


def max_pool(x, stride=2):
    return nn.max_pool(x, (3, 3), (stride, stride), "SAME")


def lrn(x):
    sums = jax.lax.reduce_window(x * x, 0.0, jax.lax.add, (1, 1, 1, 5), (1, 1, 1, 1), "SAME")
    return x * (1 + 1e-4 / 5 * sums) ** -0.75


def resnet50(x):
    x = max_pool(nn.relu(normalised(x, 64, 7, 2)))
    for width, blocks, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for block in range(blocks):
            stride = 1 if block else first_stride
            shortcut = x if block else normalised(x, 4 * width, 1, stride)
            x = nn.relu(normalised(x, width, 1, stride))
            x = nn.relu(normalised(x, width, 3))
            x = nn.relu(normalised(x, 4 * width, 1) + shortcut)
    return Dense(1000)(x.mean((1, 2)))


def googlenet(x):
    x = lrn(max_pool(rectified(x, 64, 7, 2)))
    x = lrn(rectified(rectified(x, 64, 1), 192, 3))
    for modules in INCEPTION_MODULES:
        x = max_pool(x)
        for ones, before_threes, threes, before_fives, fives, pooled in modules:
            branches = (
                rectified(x, ones, 1),
                rectified(rectified(x, before_threes, 1), threes, 3),
                rectified(rectified(x, before_fives, 1), fives, 5),
                rectified(max_pool(x, stride=1), pooled, 1),
            )
            x = jnp.concatenate(branches, -1)
    return Dense(1000)(nn.Dropout(0.4, deterministic=False)(x.mean((1, 2))))


def mobilenet(x):
    x = nn.relu(normalised(x, 32, 3, 2))
    for width, blocks, first_stride in ((64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)):
        for block in range(blocks):
            x = nn.relu(normalised(x, x.shape[-1], 3, 1 if block else first_stride, groups=x.shape[-1]))
            x = nn.relu(normalised(x, width, 1))
    return Dense(1000)(x.mean((1, 2)))


class Classifier(nn.Module):
    """One of the nets above, on images in Caffe's order."""

    net: str

    @nn.compact
    def __call__(self, images):
        scores = {"resnet50": resnet50, "googlenet": googlenet, "mobilenet": mobilenet}[self.net]
        return scores(images.transpose(0, 2, 3, 1)).astype(jnp.float32)


def training(net, batch):
    """Returns a step of SGD with momentum and weight decay, and the shapes of its arguments. The first is donated."""
    model, optimizer = Classifier(net), optax.chain(optax.add_decayed_weights(5e-4), optax.sgd(0.1, 0.9))

    def init():
        variables = model.init(jax.random.key(0), jnp.zeros((1, 3, 224, 224)))
        return (params := variables.pop("params")), variables, optimizer.init(params)

    def loss(params, statistics, images, labels, key):
        scores, statistics = model.apply({"params": params, **statistics}, images, rngs=key, mutable="batch_stats")
        return optax.softmax_cross_entropy_with_integer_labels(scores, labels).mean(), statistics

    def step(train_state, *batch):
        params, statistics, momentum = train_state
        (value, statistics), grads = jax.value_and_grad(loss, has_aux=True)(params, statistics, *batch)
        updates, momentum = optimizer.update(grads, momentum, params)
        return (optax.apply_updates(params, updates), statistics, momentum), value

    inputs = jax.ShapeDtypeStruct((batch, 3, 224, 224), "float32"), jax.ShapeDtypeStruct((batch,), "int32")
    return step, (jax.eval_shape(init), *inputs, jax.random.key(0))
