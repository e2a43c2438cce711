"""Writes a stand-in for OpenCV 5, which the tests do not depend on. Like OpenCV 5, it has no reader for Caffe."""

from pathlib import Path

Path("cv2.py").write_text("""
from types import SimpleNamespace

from jcaffe.data.images import read_image
from jcaffe.dnn import blobFromImage

IMREAD_GRAYSCALE = 0
dnn = SimpleNamespace(readNet=None, blobFromImage=blobFromImage)


def imread(path, flags):
    return read_image(path, colour=flags != IMREAD_GRAYSCALE)
""")
