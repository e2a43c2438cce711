"""Holds the code that the drop-in replacements for pycaffe and `cv2.dnn` share."""
