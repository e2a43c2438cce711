"""Shortens the training of the segmenter."""

from tests.docs import shrink

shrink.example("scenes", train=8, test=4)
shrink.training("segmenter")
