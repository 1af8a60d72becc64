"""ONNX Runtime, with QNN or any other of its providers."""
