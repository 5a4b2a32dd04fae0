"""Policies that were exported to ONNX or TorchScript."""
