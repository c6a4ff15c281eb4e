"""The training loop of every model: step, validate, keep the best."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, OneCycleLR

from topicserve_core.errors import NotReady
from topicserve_core.runtime import DeviceChoice
from topicserve_trainer.batches import Batch, Batcher
from topicserve_trainer.dataset import Dataset
from topicserve_trainer.encoder import RowAdagrad
from topicserve_trainer.guidance import Guidance
from topicserve_trainer.model import Schedule, TopicModel
from topicserve_trainer.progress import Progress

_VALIDATED_DOCUMENTS = 2_000
# With fewer, the held-out loss is too noisy to stop on.
_LEAST_FOR_STOPPING = 30
_DIVERGED_FACTOR = 100


def choose_training_device(choice: DeviceChoice) -> torch.device:
    if choice == "cuda" and not torch.cuda.is_available():
        cause = "finds no GPU" if torch.version.cuda else "is a CPU build"
        raise NotReady(f"--device cuda cannot be used: torch {torch.__version__} {cause}.")
    return torch.device("cuda" if choice != "cpu" and torch.cuda.is_available() else "cpu")


def fit(
    model: TopicModel,
    dataset: Dataset,
    guidance: Guidance,
    *,
    warm: bool,
    device: torch.device,
    progress: Progress,
) -> list[dict[str, float]]:
    """Train, and leave the best weights on the CPU. Returns the losses at each validation."""
    schedule = _schedule(model, dataset, warm)
    model.to(device)
    batcher = Batcher(dataset, device, model.settings.random_seed)
    batches = (
        batcher.batch(rows, schedule.term_dropout)
        for rows in batcher.training_rows(schedule.batch_size, schedule.labelled_share)
    )
    held_out = batcher.batch(dataset.held_out[:_VALIDATED_DOCUMENTS])
    stopping = _EarlyStopping(model, schedule.patience, len(held_out.rows))
    steps = _steps(model, schedule, batches, guidance)
    interval = math.ceil(schedule.steps / schedule.validations)
    history = []
    for done in range(0, schedule.steps, interval):
        progress("Training", done / schedule.steps)
        model.train()
        losses = list(islice(steps, interval))
        history.append({"step": done + len(losses), "loss": float(np.mean(losses))})
        if len(held_out.rows):
            history[-1]["held_out_loss"] = loss = _validate(model, held_out)
            if stopping.should_stop(loss):
                break
    stopping.restore_best()
    model.zero_grad()
    model.cpu().eval().finish()
    return history


def _schedule(model: TopicModel, dataset: Dataset, warm: bool) -> Schedule:
    """The model's schedule, with what the user chose in its place."""
    schedule, settings = model.schedule(dataset, warm=warm), model.settings
    # Batch normalisation needs two rows, so a lone document is repeated.
    batch_size = max(min(schedule.batch_size, len(dataset.training)), 2)
    schedule = replace(schedule, batch_size=batch_size)
    if settings.epochs and not warm:
        steps = math.ceil(settings.epochs * len(dataset.training) / batch_size)
        schedule = replace(schedule, steps=steps)
    if rate := settings.learning_rate:
        table_rate = schedule.table_learning_rate
        table_rate = table_rate and table_rate * rate / schedule.learning_rate
        schedule = replace(schedule, learning_rate=rate, table_learning_rate=table_rate)
    return schedule


def _steps(
    model: TopicModel, schedule: Schedule, batches: Iterator[Batch], guidance: Guidance
) -> Iterator[float]:
    """Take one step for each loss that is asked for."""
    optimizers = _optimizers(model, schedule)
    rates = [_rate_schedule(optimizer, schedule) for optimizer in optimizers]
    limit = math.inf
    for step, batch in enumerate(islice(batches, schedule.steps), start=1):
        guided = guidance.losses(model.encoder, batch.rows.device)
        loss = torch.stack([*model.losses(batch).values(), *guided]).sum()
        value = loss.item()
        if not abs(value) < limit:
            raise NotReady(
                f"Training diverged: the loss was {value:.3g} at step {step}. Nothing was "
                "published. Try a lower --learning-rate."
            )
        if step == 1:
            limit = _DIVERGED_FACTOR * max(abs(value), 10)
        model.zero_grad()
        loss.backward()
        for optimizer, rate in zip(optimizers, rates, strict=True):
            optimizer.step()
            rate.step()
        yield value


def _optimizers(model: TopicModel, schedule: Schedule) -> list[torch.optim.Optimizer]:
    tables = model.encoder.term_tables()
    weights = [table.weight for table in tables]
    dense = [p for p in model.parameters() if not any(p is weight for weight in weights)]
    # The damping is stated for gradients summed over a batch, and losses are means.
    damping = schedule.table_damping / schedule.batch_size
    return [
        torch.optim.Adam(dense, schedule.learning_rate, fused=True),
        RowAdagrad(tables, schedule.table_learning_rate, damping)
        if schedule.table_learning_rate
        else torch.optim.SparseAdam(weights, schedule.learning_rate),
    ]


def _rate_schedule(optimizer: torch.optim.Optimizer, schedule: Schedule) -> LRScheduler:
    match schedule.shape:
        case "one_cycle":
            peak = optimizer.defaults["lr"]
            return OneCycleLR(optimizer, peak, schedule.steps, div_factor=5, cycle_momentum=False)
        case "decay":
            return LambdaLR(optimizer, lambda step: min(1.0, 2 * (1 - step / schedule.steps)))
        case "constant":
            return LambdaLR(optimizer, lambda _: 1.0)


@torch.no_grad()
def _validate(model: TopicModel, held_out: Batch) -> float:
    model.eval()
    return sum(loss.item() for loss in model.losses(held_out).values())


class _EarlyStopping:
    def __init__(self, model: TopicModel, patience: int | None, document_count: int) -> None:
        self._model = model
        self._patience = patience if document_count >= _LEAST_FOR_STOPPING else None
        self._best_loss = math.inf
        self._best_state: dict[str, torch.Tensor] = {}
        self._since_best = 0

    def should_stop(self, loss: float) -> bool:
        if self._patience is None:
            return False
        self._since_best += 1
        if loss < self._best_loss:
            self._best_loss, self._since_best = loss, 0
            self._best_state = {k: v.clone() for k, v in self._model.state_dict().items()}
        return self._since_best >= self._patience

    def restore_best(self) -> None:
        if self._since_best and self._best_state:
            self._model.load_state_dict(self._best_state)
