"""Holds the code that jcaffe's adapters share: those for pycaffe and `cv2.dnn`, and those for Flax and Equinox."""
