"""For processes that only run models."""

import sys
from importlib import import_module


def keep_torch_out() -> None:
    """Import spaCy without torch, which it would load if installed: seconds, and 200 MB."""
    if "torch" not in sys.modules:
        sys.modules["torch"] = None  # type: ignore[assignment]
        try:
            import_module("spacy")
        finally:
            del sys.modules["torch"]
