"""Makes small point clouds, and layers as prototxt."""

import jax
import numpy as np

import jcaffe
from jcaffe import octree


def blob_points(seed, count=300):
    """Returns the points of a lumpy ellipsoid, with a label for each side."""
    generator = np.random.default_rng(seed)
    normals = generator.normal(size=(count, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return octree.Points(normals * generator.uniform(0.2, 1, 3), normals, labels=normals[:, 2] > 0)


def octrees(count, depth=3, **options):
    return [octree.build(blob_points(seed), depth=depth, **options) for seed in range(count)]


def layer(name, kind, bottoms="", depth=None, settings="", octree_settings="", tops=None):
    ports = [f'bottom: "{each}"' for each in bottoms.split()] + [f'top: "{each}"' for each in (tops or name).split()]
    level = "" if depth is None else f"curr_depth: {depth}"
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(ports)} {settings} octree_param {{ {level} {octree_settings} }} }}\n'  # noqa: E501


def database(depth=3, size=2, source="absent", tops="data label"):
    settings = f'data_param {{ source: "{source}" backend: LMDB batch_size: {size} }}'
    return layer("db", "OctreeDataBase", "", depth, settings, tops=tops)


def fed(name, channels, height):
    return layer(name, "Input", settings=f"input_param {{ shape {{ dim: [1, {channels}, {height}, 1] }} }}")


def conv(name, bottoms, depth, outputs=2, kernel="3", stride=1, kind="OctreeConv"):
    fillers = 'weight_filler { type: "xavier" } bias_filler { type: "gaussian" }'
    settings = f"convolution_param {{ num_output: {outputs} kernel_size: [{kernel}] stride: {stride} {fillers} }}"
    return layer(name, kind, bottoms, depth, settings)


def classifier(size=2, source="absent"):
    product = 'inner_product_param { num_output: 2 weight_filler { type: "xavier" } }'
    return (
        database(3, size, source)
        + conv("c", "data", 3)
        + layer("p", "OctreePooling", "c", 3)
        + layer("v", "Octree2FullVoxel", "p", 2, octree_settings=f"batch_size: {size}")
        + layer("score", "InnerProduct", "v", settings=product)
        + layer("loss", "SoftmaxWithLoss", "score label")
        + layer("accuracy", "Accuracy", "score label")
    )


def model_of(*layers, **options):
    net = jcaffe.compile(jcaffe.parse_net("".join(layers)), **options)
    return jcaffe.Model(net, *net.init(jax.random.key(0)))
