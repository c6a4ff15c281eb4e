"""The training loop of every model: step, validate, keep the best, save for resuming."""

import math
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, OneCycleLR

from topicserve_core.errors import NotReady
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.nn.encoder import RowAdagrad
from topicserve_trainer.nn.model import Schedule, TopicModel
from topicserve_trainer.nn.sparse import Batch
from topicserve_trainer.progress import Progress
from topicserve_trainer.training.guidance import Guidance
from topicserve_trainer.training.loader import Loader, ReadShard
from topicserve_trainer.training.resume import Resume, restore, snapshot

_MAX_VALIDATION_DOCUMENTS = 2_000
# With fewer, the held-out loss is too noisy to stop on.
_MIN_FOR_EARLY_STOPPING = 30
_DIVERGED_FACTOR = 100
_DIVERGED_WEIGHT = 1e5
_STEPS_PER_REPORT = 50


@dataclass
class TrainState:
    """How far a training has come."""

    step: int = 0
    # The training losses since the last validation.
    losses: list[float] = field(default_factory=list)
    history: list[dict[str, float]] = field(default_factory=list)
    max_loss: float = math.inf
    best_loss: float = math.inf
    best_weights: dict[str, Any] = field(default_factory=dict)
    # Validations since the best one.
    stale_checks: int = 0


def fit(
    model: TopicModel,
    dataset: Dataset,
    guidance: Guidance,
    *,
    warm: bool,
    device: torch.device,
    progress: Progress,
    shards: ReadShard | None = None,
    resume: Resume | None = None,
    steps: int | None = None,
) -> list[dict[str, float]]:
    """Train, and leave the best weights on the CPU. Returns the losses at each validation.

    On the CPU, a resumed training ends with exactly the weights of one that never stopped.
    """
    schedule = _schedule(model, dataset, warm)
    if steps:
        schedule = replace(schedule, steps=steps, patience=None)
    model.to(device)
    loader = Loader(model, dataset, shards, schedule, device)
    held_out = loader.batcher.batch(dataset.held_out[:_MAX_VALIDATION_DOCUMENTS])
    patience = schedule.patience if len(held_out.rows) >= _MIN_FOR_EARLY_STOPPING else None
    schedulers = [_lr_scheduler(optimizer, schedule) for optimizer in _optimizers(model, schedule)]
    stateful = [model, *schedulers, *(scheduler.optimizer for scheduler in schedulers)]
    state, batches, stage = TrainState(), loader.batches(), "Training"
    file = "state.pt" if dataset.fold is None else f"fold-{dataset.fold}.pt"
    if resume and (saved := resume.load(file)):
        restore(saved["snapshot"], stateful, device)
        guidance.random.bit_generator.state = saved["guidance"]
        state = TrainState(**saved["state"])
        batches = loader.batches(state.step, saved["dropout"])
        stage = f"Training, resumed at step {state.step:,} of {schedule.steps:,}"
        del saved

    interval = math.ceil(schedule.steps / schedule.validations)
    model.train()
    while state.step < schedule.steps and state.stale_checks != patience:
        if state.step % interval % _STEPS_PER_REPORT == 0:
            progress(stage, state.step / schedule.steps)
        _step(model, next(batches), guidance, schedulers, state)
        if state.step % interval == 0 or state.step == schedule.steps:
            _validate(model, held_out, state, keeps_best=patience is not None)
        if resume and resume.is_due:
            saved = {
                "snapshot": snapshot(stateful, device),
                "guidance": guidance.random.bit_generator.state,
                "state": vars(state),
                "dropout": loader.batcher.generator.get_state(),
            }
            resume.save(saved, file)
    if state.stale_checks and state.best_weights:
        model.load_state_dict(state.best_weights)
    model.zero_grad()
    model.cpu().eval().on_train_end()
    return state.history


def _schedule(model: TopicModel, dataset: Dataset, warm: bool) -> Schedule:
    """The model's schedule, overridden by the user's epochs and learning rate."""
    schedule, settings = model.schedule(dataset, warm=warm), model.settings
    # Batch normalisation needs two rows, so a lone document is repeated.
    batch_size = max(min(schedule.batch_size, len(dataset.training)), 2)
    schedule = replace(schedule, batch_size=batch_size)
    if settings.epochs and not warm:
        steps = math.ceil(settings.epochs * dataset.training_size / batch_size)
        schedule = replace(schedule, steps=steps)
    if rate := settings.learning_rate:
        table_rate = schedule.table_learning_rate
        table_rate = table_rate and table_rate * rate / schedule.learning_rate
        schedule = replace(schedule, learning_rate=rate, table_learning_rate=table_rate)
    return schedule


def _step(
    model: TopicModel,
    batch: Batch,
    guidance: Guidance,
    schedulers: list[LRScheduler],
    state: TrainState,
) -> None:
    extra_losses = guidance.losses(model.encoder, batch.rows.device)
    loss = torch.stack([*model.losses(batch).values(), *extra_losses]).sum()
    state.step += 1
    state.losses.append(value := loss.item())
    if not abs(value) < state.max_loss:
        raise _diverged(f"the loss was {value:.3g}", state)
    if state.step == 1:
        state.max_loss = _DIVERGED_FACTOR * max(abs(value), 10)
    model.zero_grad()
    loss.backward()
    for scheduler in schedulers:
        scheduler.optimizer.step()
        scheduler.step()


def _diverged(symptom: str, state: TrainState) -> NotReady:
    return NotReady(
        f"Training diverged: {symptom} at step {state.step}. Nothing was published. Try a lower "
        "--learning-rate."
    )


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


def _lr_scheduler(optimizer: torch.optim.Optimizer, schedule: Schedule) -> LRScheduler:
    match schedule.shape:
        case "one_cycle":
            peak = optimizer.defaults["lr"]
            return OneCycleLR(optimizer, peak, schedule.steps, div_factor=5, cycle_momentum=False)
        case "decay":
            return LambdaLR(optimizer, lambda step: min(1.0, 2 * (1 - step / schedule.steps)))
        case "constant":
            return LambdaLR(optimizer, lambda _: 1.0)


@torch.no_grad()
def _validate(model: TopicModel, held_out: Batch, state: TrainState, *, keeps_best: bool) -> None:
    # Normalised layers can keep the loss in bounds while the weights run away.
    weights = [weight for weight in model.parameters() if weight.numel()]
    largest = max(float(torch.linalg.vector_norm(weight, math.inf)) for weight in weights)
    if not largest < _DIVERGED_WEIGHT:
        raise _diverged(f"a weight was {largest:.3g}", state)
    state.history.append({"step": state.step, "loss": float(np.mean(state.losses))})
    state.losses = []
    if not len(held_out.rows):
        return
    loss = sum(part.item() for part in model.eval().losses(held_out).values())
    model.train()
    state.history[-1]["held_out_loss"] = loss
    if keeps_best:
        state.stale_checks += 1
        if loss < state.best_loss:
            state.best_loss, state.stale_checks = loss, 0
            state.best_weights = deepcopy(model.state_dict())
