"""What can be checked of CUDA serving on a machine with no GPU."""

import re

import onnx

from tests.support import ROOT


def assert_cuda_has_kernels(bundle):
    """Every operator of the bundle's graphs is in the documented list, at the documented opset."""
    manual = (ROOT / "docs" / "operations.md").read_text(encoding="utf-8")
    opset, names = re.search(r"CUDA kernels at opset (\d+):([^.]+)\.", manual).groups()
    allowed = {"Constant", *re.findall(r"\w+", names)}  # A constant is data, and needs no kernel.
    graphs = [onnx.load(path, load_external_data=False) for path in bundle.glob("*.onnx")]
    assert graphs
    for model in graphs:
        assert [(used.domain, used.version) for used in model.opset_import] == [("", int(opset))]
        assert {node.op_type for node in model.graph.node} - allowed == set()
