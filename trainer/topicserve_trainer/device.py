"""Chooses the device that torch trains on."""

import torch

from topicserve_core.errors import NotReady
from topicserve_core.runtime import DeviceChoice


def choose_training_device(choice: DeviceChoice) -> torch.device:
    if choice == "cuda" and not torch.cuda.is_available():
        cause = "finds no GPU" if torch.version.cuda else "is a CPU build"
        raise NotReady(f"--device cuda cannot be used: torch {torch.__version__} {cause}.")
    return torch.device("cuda" if choice != "cpu" and torch.cuda.is_available() else "cpu")
