"""Arm NN, on a .tflite model."""
