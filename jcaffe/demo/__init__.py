"""A small Caffe project that needs no download: LeNet, and generated pictures for it to read."""

from jcaffe.demo.display import DIGITS, LETTERS, digits, draw
from jcaffe.demo.project import write_pictures, write_project

__all__ = ["DIGITS", "LETTERS", "digits", "draw", "write_pictures", "write_project"]
