"""The whole state of a model in training, as tensors and plain values."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler


def snapshot(model: nn.Module, rates: Sequence[LRScheduler], device: torch.device) -> Any:
    """It holds what state_dict leaves out too: passing buffers, and the modules' own counters."""
    return {
        "parameters": dict(model.named_parameters()),
        "attributes": {name: _attributes(module) for name, module in model.named_modules()},
        "rates": [rate.state_dict() for rate in rates],
        "optimizers": [rate.optimizer.state_dict()["state"] for rate in rates],
        "random": torch.get_rng_state(),
        "cuda_random": torch.cuda.get_rng_state() if device.type == "cuda" else None,
    }


@torch.no_grad()
def restore(
    state: Any, model: nn.Module, rates: Sequence[LRScheduler], device: torch.device
) -> None:
    for name, parameter in model.named_parameters():
        parameter.copy_(state["parameters"][name])
    for name, module in model.named_modules():
        for attribute, value in state["attributes"][name].items():
            setattr(module, attribute, value)
    for rate, saved, moments in zip(rates, state["rates"], state["optimizers"], strict=True):
        rate.load_state_dict(saved)
        # Not by load_state_dict, which would copy the tables that RowAdagrad's groups refer to.
        groups = rate.optimizer.param_groups
        parameters = [parameter for group in groups for parameter in group["params"]]
        rate.optimizer.state.update({parameters[i]: own for i, own in moments.items()})
        for group, last in zip(groups, rate.get_last_lr(), strict=True):
            group["lr"] = last
    torch.set_rng_state(state["random"].cpu())
    if device.type == "cuda":
        torch.cuda.set_rng_state(state["cuda_random"].cpu())


def _attributes(module: nn.Module) -> dict[str, Any]:
    numbers = {name: value for name, value in vars(module).items() if type(value) in (int, float)}
    return numbers | dict(module.named_buffers(recurse=False))
