"""Exports Caffe's protobuf messages, where scripts look for them."""

from jcaffe.pycaffe.proto import caffe_pb2

__all__ = ["caffe_pb2"]
