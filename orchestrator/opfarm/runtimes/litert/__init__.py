"""LiteRT, the default for a .tflite model."""
