"""How each layer is written in ONNX, one file a family."""
