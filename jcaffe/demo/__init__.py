"""Provides a small Caffe project that needs no download: LeNet, and generated images for it to classify."""

from jcaffe.demo.project import write_pictures, write_project
from jcaffe.demo.segments import DIGITS, LETTERS, digits, draw

__all__ = ["DIGITS", "LETTERS", "digits", "draw", "write_pictures", "write_project"]
