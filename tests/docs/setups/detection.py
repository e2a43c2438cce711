"""Shortens the training of the detector, and writes tiny data sets in the layouts of PASCAL VOC and COCO."""

import json
from pathlib import Path

from PIL import Image

from examples.scenes import voc_xml
from tests.docs import shrink

shrink.example("scenes", train=8, test=4)
shrink.training("detector")

for folder in ("VOC2007/JPEGImages", "VOC2007/Annotations", "train2017"):
    Path(folder).mkdir(parents=True)
for path in ("VOC2007/JPEGImages/1.jpg", "train2017/1.jpg"):
    Image.new("RGB", (40, 30)).save(path)

Path("VOC2007/Annotations/1.xml").write_text(voc_xml([("cat", [5, 5, 25, 20])]))
for split in ("train", "test"):
    Path(f"voc_{split}.txt").write_text("JPEGImages/1.jpg Annotations/1.xml\n")

coco = {
    "images": [{"id": 1, "file_name": "1.jpg", "height": 30, "width": 40}],
    "annotations": [{"image_id": 1, "category_id": 17, "bbox": [5, 5, 20, 15], "iscrowd": 0}],
    "categories": [{"id": 17, "name": "cat"}],
}
Path("instances_train2017.json").write_text(json.dumps(coco))
