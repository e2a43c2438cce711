"""Implements `cv2.dnn` for Caffe models, with OpenCV 4's names, shapes and values. It needs no OpenCV."""

from typing import Any

from jcaffe.dnn.blobs import blobFromImage, blobFromImages
from jcaffe.dnn.custom import registerLayer, unregisterLayer
from jcaffe.dnn.installing import install
from jcaffe.dnn.models import ClassificationModel, DetectionModel, KeypointsModel, Model, SegmentationModel
from jcaffe.dnn.net import Layer, Net
from jcaffe.dnn.reading import opencv_dnn, readNet, readNetFromCaffe
from jcaffe.errors import Error

__all__ = [
    "ClassificationModel",
    "DetectionModel",
    "KeypointsModel",
    "Layer",
    "Model",
    "Net",
    "SegmentationModel",
    "blobFromImage",
    "blobFromImages",
    "install",
    "readNet",
    "readNetFromCaffe",
    "registerLayer",
    "unregisterLayer",
]

DNN_BACKEND_DEFAULT, DNN_BACKEND_HALIDE, DNN_BACKEND_INFERENCE_ENGINE, DNN_BACKEND_OPENCV = range(4)
DNN_BACKEND_VKCOM, DNN_BACKEND_CUDA, DNN_BACKEND_WEBNN, DNN_BACKEND_TIMVX, DNN_BACKEND_CANN = range(4, 9)
DNN_TARGET_CPU, DNN_TARGET_OPENCL, DNN_TARGET_OPENCL_FP16, DNN_TARGET_MYRIAD, DNN_TARGET_VULKAN = range(5)
DNN_TARGET_FPGA, DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16, DNN_TARGET_HDDL, DNN_TARGET_NPU = range(5, 10)
DNN_TARGET_CPU_FP16 = 10


def __getattr__(name: str) -> Any:
    """Takes any other name of `cv2.dnn`, such as `NMSBoxes`, from OpenCV itself."""
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(opencv_dnn(f"dnn.{name}"), name)
    except Error as error:
        raise AttributeError(str(error)) from None
