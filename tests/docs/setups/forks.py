"""Writes a photo, and a tiny SSD that takes the place of a face detector. It finds a face at each prior box."""

from pathlib import Path

import numpy as np
from PIL import Image

import jcaffe

Image.new("RGB", (400, 300), "grey").save("photo.png")

Path("face.prototxt").write_text("""
layer { name: "data" type: "Input" top: "data" input_param { shape { dim: [1, 3, 300, 300] } } }
layer { name: "pool" type: "Pooling" bottom: "data" top: "pool" pooling_param { pool: AVE global_pooling: true } }
layer { name: "offsets" type: "InnerProduct" bottom: "pool" top: "offsets" inner_product_param { num_output: 4 } }
layer { name: "scores" type: "InnerProduct" bottom: "pool" top: "scores" inner_product_param { num_output: 2 } }
layer { name: "prob" type: "Softmax" bottom: "scores" top: "prob" }
layer { name: "priors" type: "PriorBox" bottom: "pool" bottom: "data" top: "priors" prior_box_param { min_size: 100 } }
layer {
  name: "detection_out" type: "DetectionOutput" bottom: "offsets" bottom: "prob" bottom: "priors" top: "detection_out"
  detection_output_param { num_classes: 2 code_type: CENTER_SIZE nms_param { nms_threshold: 0.45 } }
}
""")
params = {
    "offsets": {"weight": np.zeros((4, 3), np.float32), "bias": np.zeros(4, np.float32)},
    "scores": {"weight": np.zeros((2, 3), np.float32), "bias": np.float32([0, 5])},
}
jcaffe.compile("face.prototxt").save_weights("face.caffemodel", params, {})
