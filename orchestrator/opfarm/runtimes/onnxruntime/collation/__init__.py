"""ONNX Runtime's placement, its profile and QNN's, joined into one breakdown."""
