"""Chooses the device that torch trains on."""

import torch

from topicserve_core.inference.runtime import DeviceChoice, onnxruntime_cuda_problem, resolve_device


def choose_training_device(choice: DeviceChoice, *, reads_sentences: bool = False) -> torch.device:
    """With `reads_sentences`, onnxruntime does most of the work, so it too must have CUDA."""
    if choice == "cpu":
        return torch.device("cpu")
    problem = _torch_cuda_problem()
    if reads_sentences and not problem and (cause := onnxruntime_cuda_problem()):
        problem = f"the ctm backbone embeds documents with onnxruntime, and {cause}"
    return torch.device(resolve_device(choice, problem, expects_cuda=torch.cuda.is_available()))


def _torch_cuda_problem() -> str:
    name = f"torch {torch.__version__}"
    if not torch.cuda.is_available():
        return f"{name} finds no GPU." if torch.version.cuda else f"{name} is a CPU build."
    try:  # A GPU is "available" even if this build has no kernels for it.
        ones = torch.ones(2, 2, device="cuda")
        (ones @ ones).cpu()
    except Exception as error:  # torch's errors share no base class.
        cause = str(error).partition("\n")[0]  # The rest is advice on debugging kernels.
        return f"{name} cannot run on this GPU: {cause}"
    return ""
