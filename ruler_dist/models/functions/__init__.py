"""Models that are only called: estimators and functions, and what ONNX files share with them."""
