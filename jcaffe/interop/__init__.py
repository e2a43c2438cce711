"""Holds the code that jcaffe's links to other programs share: the drop-ins, surgery, and Flax and Equinox."""
