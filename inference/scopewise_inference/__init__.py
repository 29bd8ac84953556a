"""Serves bundles with ONNX Runtime, through one analyser for each task."""
