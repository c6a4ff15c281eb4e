"""From features to answers: the ONNX runtime, and label scores."""
