"""Holds the rules that write layers in ONNX, with one module for each family of layers."""
