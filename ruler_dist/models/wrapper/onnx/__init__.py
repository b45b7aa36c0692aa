"""Writing a wrapper around an ONNX file as one ONNX file."""
