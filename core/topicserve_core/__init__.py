"""What training and serving share: text analysis, bundles, the store and the engine."""

import os

# onnxruntime reports usage to its makers unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
