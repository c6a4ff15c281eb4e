"""The training loop of every model: step, validate, keep the best, checkpoint."""

import math
from dataclasses import dataclass, field, replace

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
from topicserve_trainer.training.resume import Resume
from topicserve_trainer.training.snapshot import restore, snapshot

_VALIDATED_DOCUMENTS = 2_000
# With fewer, the held-out loss is too noisy to stop on.
_MIN_FOR_STOPPING = 30
_DIVERGED_FACTOR = 100
_DIVERGED_WEIGHT = 1e5
_STEPS_PER_REPORT = 50


@dataclass
class TrainState:
    """How far a training has come."""

    step: int = 0
    # Since the last validation.
    losses: list[float] = field(default_factory=list)
    history: list[dict[str, float]] = field(default_factory=list)
    diverged_at: float = math.inf
    best_loss: float = math.inf
    best_state: dict[str, torch.Tensor] = field(default_factory=dict)
    since_best: int = 0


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

    On the CPU, a training that `resume`s ends with exactly the weights of one that never stopped.
    """
    schedule = _schedule(model, dataset, warm)
    if steps:
        schedule = replace(schedule, steps=steps, patience=None)
    model.to(device)
    feed = Loader(model, dataset, shards, schedule, device)
    held_out = feed.batcher.batch(dataset.held_out[:_VALIDATED_DOCUMENTS])
    patience = schedule.patience if len(held_out.rows) >= _MIN_FOR_STOPPING else None
    rates = [_rate_schedule(optimizer, schedule) for optimizer in _optimizers(model, schedule)]
    course, batches, stage = TrainState(), feed.batches(), "Training"
    file = "state.pt" if dataset.fold is None else f"fold-{dataset.fold}.pt"
    if resume and (saved := resume.load(device, file)):
        restore(saved["model"], model, rates, device)
        guidance.random.bit_generator.state = saved["guidance"]
        course = TrainState(**saved["course"])
        batches = feed.batches(course.step, saved["dropout"])
        stage = f"Training, resumed at step {course.step:,} of {schedule.steps:,}"
        del saved

    interval = math.ceil(schedule.steps / schedule.validations)
    model.train()
    while course.step < schedule.steps and course.since_best != patience:
        if course.step % interval % _STEPS_PER_REPORT == 0:
            progress(stage, course.step / schedule.steps)
        _step(model, next(batches), guidance, rates, course)
        if course.step % interval == 0 or course.step == schedule.steps:
            _validate(model, held_out, course, keeps_best=patience is not None)
        if resume and resume.is_due:
            state = {
                "model": snapshot(model, rates, device),
                "guidance": guidance.random.bit_generator.state,
                "course": vars(course),
                "dropout": feed.dropout_state(),
            }
            resume.save(state, file)
    if course.since_best and course.best_state:
        model.load_state_dict(course.best_state)
    model.zero_grad()
    model.cpu().eval().on_train_end()
    return course.history


def _schedule(model: TopicModel, dataset: Dataset, warm: bool) -> Schedule:
    """The model's schedule, with what the user chose in its place."""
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
    rates: list[LRScheduler],
    course: TrainState,
) -> None:
    guided = guidance.losses(model.encoder, batch.rows.device)
    loss = torch.stack([*model.losses(batch).values(), *guided]).sum()
    course.step += 1
    course.losses.append(value := loss.item())
    if not abs(value) < course.diverged_at:
        raise _diverged(f"the loss was {value:.3g}", course)
    if course.step == 1:
        course.diverged_at = _DIVERGED_FACTOR * max(abs(value), 10)
    model.zero_grad()
    loss.backward()
    for rate in rates:
        rate.optimizer.step()
        rate.step()


def _diverged(sign: str, course: TrainState) -> NotReady:
    return NotReady(
        f"Training diverged: {sign} at step {course.step}. Nothing was published. Try a lower "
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
def _validate(model: TopicModel, held_out: Batch, course: TrainState, *, keeps_best: bool) -> None:
    # Normalised layers can keep the loss in bounds while the weights run away.
    weights = [weight for weight in model.parameters() if weight.numel()]
    largest = max(float(torch.linalg.vector_norm(weight, math.inf)) for weight in weights)
    if not largest < _DIVERGED_WEIGHT:
        raise _diverged(f"a weight was {largest:.3g}", course)
    course.history.append({"step": course.step, "loss": float(np.mean(course.losses))})
    course.losses = []
    if not len(held_out.rows):
        return
    loss = sum(part.item() for part in model.eval().losses(held_out).values())
    model.train()
    course.history[-1]["held_out_loss"] = loss
    if keeps_best:
        course.since_best += 1
        if loss < course.best_loss:
            course.best_loss, course.since_best = loss, 0
            course.best_state = {k: v.clone() for k, v in model.state_dict().items()}
