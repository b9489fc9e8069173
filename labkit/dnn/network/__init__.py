"""Whole networks: an ONNX file is read, traced into layers, fused, and laid out as a stream of primitives."""
