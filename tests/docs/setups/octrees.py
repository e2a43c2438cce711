"""Shortens the classifier's training, and writes meshes, stand-ins for O-CNN's files and the other nets' weights."""

from pathlib import Path

import jax
import numpy as np
import trimesh

import jcaffe
from tests.docs import shrink

shrink.example("shapes", train=1, test=1)
shrink.training("octree_classifier")

mesh = trimesh.creation.icosahedron()
mesh.export("chair.obj")
for split in ("train", "test"):
    Path(f"ModelNet40/chair/{split}").mkdir(parents=True)
    mesh.export(f"ModelNet40/chair/{split}/chair_{split}.off")
Path("ModelNet40/table/train").mkdir(parents=True)
mesh.export("ModelNet40/table/train/table.off")

Path("ocnn_m40_5.prototxt").write_text("""
layer {
  name: "data" type: "OctreeDataBase" top: "data" top: "label" octree_param { curr_depth: 5 }
  data_param { source: "dataset/m40_5_2_12_test_lmdb" backend: LMDB batch_size: 12 }
}
layer { name: "pool5" type: "OctreePooling" bottom: "data" top: "pool5" octree_param { curr_depth: 5 } }
layer { name: "pool4" type: "OctreePooling" bottom: "pool5" top: "pool4" octree_param { curr_depth: 4 } }
layer { name: "pool3" type: "OctreePooling" bottom: "pool4" top: "pool3" octree_param { curr_depth: 3 } }
layer { name: "grid" type: "Octree2FullVoxel" bottom: "pool3" top: "grid" octree_param { curr_depth: 2 } }
layer { name: "ip2" type: "InnerProduct" bottom: "grid" top: "ip2" inner_product_param { num_output: 2 } }
layer { name: "accuracy" type: "Accuracy" bottom: "ip2" bottom: "label" top: "accuracy" }
""")


def save_untrained(definition, path, **options):
    net, random = jcaffe.compile(definition, **options), np.random.default_rng(0)
    shapes = jax.eval_shape(net.init, jax.random.key(0))
    net.save_weights(path, *jax.tree.map(lambda x: random.uniform(0.01, 0.1, x.shape).astype(x.dtype), shapes))


save_untrained("ocnn_m40_5.prototxt", "ocnn_M40_5.caffemodel")
for config in ("octree_segmenter", "octree_autoencoder"):
    save_untrained(f"configs/{config}/net.prototxt", shrink.last_snapshot(config), stages=["deploy"])
