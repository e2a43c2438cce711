"""Exports the message classes and enums of Caffe and of the forks that jcaffe reads."""

from jcaffe.formats.schema import *  # noqa: F403
