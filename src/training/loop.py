"""The one training loop. It knows no task."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field

import mindspore as ms
from tqdm import tqdm

from ..config import LOSS_SCALE, LOSS_SCALE_WINDOW, Settings
from ..dataset import Batch, Updates
from ..errors import Interrupted, UserError
from .engine import Engine, arrays_of
from .optimizers import Optimizer, rate_factor
from .run_folder import RunFolder

log = logging.getLogger(__name__)


@dataclass
class Progress:
    """All that a resumed run needs beside its weights and the optimizer's moments."""

    step: int = 0
    tokens: int = 0
    seconds: float = 0.0
    loss_scale: float = 1.0
    clean_updates: int = 0  # since the loss scale last changed
    scores: list[tuple[int, float]] = field(default_factory=list)  # (step, score) for each epoch

    @property
    def best_epoch(self) -> int:
        """From 0. The earliest of equals."""
        return max(range(len(self.scores)), key=lambda epoch: self.scores[epoch][1])


@dataclass
class Trainer:
    settings: Settings
    engine: Engine
    updates: Updates
    steps: int
    loss_inputs: Callable[[Batch], tuple]
    evaluate: Callable[[int], float] | None  # given the step; higher is better
    folder: RunFolder

    def __post_init__(self) -> None:
        kernels = self.engine.kernels
        self.optimizer = optimizer = Optimizer(self.engine.weights, self.settings, kernels)

        def apply(gradients: tuple[ms.Tensor, ...], pace: ms.Tensor) -> ms.Tensor:
            return optimizer(gradients, pace)

        self._apply = kernels.compile(apply)
        self._state = self.engine.weights | optimizer.state()
        self._scales_loss = kernels.precision == "fp16"
        self.progress = Progress(loss_scale=LOSS_SCALE if self._scales_loss else 1.0)
        self._saved_step, self._saved_at = 0, time.perf_counter()

    def run(self) -> Progress:
        """Trains from the folder's newest checkpoint, and leaves the weights to keep in the engine."""
        self._resume()
        progress = self.progress
        ms.set_seed((self.settings.seed + progress.step) % 2**31 + 1)  # for the plain kernels' dropout
        bar = tqdm(total=self.steps, initial=progress.step, unit="update", smoothing=0.05, mininterval=1)
        with bar, _deferred_signals() as signals:
            while progress.step < self.steps and not self._out_of_patience():
                line = self.update()
                self.folder.log(line)
                speed = progress.tokens / progress.seconds
                bar.set_postfix_str(f"loss {line['loss']:.4f}, {speed:,.0f} tokens/s", refresh=False)
                bar.update()
                if self._save_is_due():
                    self._save()
                if not signals:
                    self._evaluate_if_due()
                if signals:
                    self._save()
                    raise Interrupted(
                        f"Saved after update {progress.step}. The same command resumes.", signals[0]
                    )
            self._save()
        if (
            self.settings.keeps_best
            and (best_step := progress.scores[progress.best_epoch][0]) != progress.step
        ):
            self.engine.restore(self.engine.weights, self.folder.checkpoints.load("best", best_step)[0])
        return progress

    def update(self) -> dict[str, float]:
        """Makes the next update, and returns its line of the log."""
        settings, progress, started = self.settings, self.progress, time.perf_counter()
        batches, tokens = self.updates.get(progress.step)
        passes = [self.loss_inputs(batch) for batch in batches]
        loss, gradients, norm = self.engine.gradients(passes, progress.loss_scale)
        while progress.loss_scale > 1 and not math.isfinite(norm):  # fp16 overflowed: no update is skipped
            progress.loss_scale, progress.clean_updates = progress.loss_scale / 2, 0
            loss, gradients, norm = self.engine.gradients(passes, progress.loss_scale)
        if not math.isfinite(loss + norm):
            raise UserError(
                f"The loss or its gradient stopped being finite at update {progress.step + 1}; nothing was "
                "saved from it. Run again with a lower --learning_rate, or with --precision fp32."
            )

        rate = rate_factor(progress.step, self.steps, settings.warmup_ratio, settings.decay_power)
        clip = min(1.0, settings.max_grad_norm / (norm + 1e-6)) if settings.max_grad_norm else 1.0
        self._apply(gradients, self.optimizer.pace(progress.step, rate, clip / progress.loss_scale)).asnumpy()

        progress.clean_updates += 1
        if self._scales_loss and progress.clean_updates == LOSS_SCALE_WINDOW:
            progress.loss_scale, progress.clean_updates = progress.loss_scale * 2, 0
        seconds = time.perf_counter() - started
        progress.step, progress.tokens = progress.step + 1, progress.tokens + tokens
        progress.seconds += seconds
        return {
            "step": progress.step,
            "loss": loss,
            "learning_rate": rate * (settings.learning_rate or 0.0),
            "grad_norm": norm,
            "tokens": tokens,
            "seconds": round(seconds, 6),
        }

    def _evaluate_if_due(self) -> None:
        progress, checkpoints = self.progress, self.folder.checkpoints
        ends_epoch = progress.step % self.updates.per_epoch == 0 or progress.step == self.steps
        scored = progress.step == (progress.scores[-1][0] if progress.scores else 0)
        if self.evaluate and ends_epoch and not scored:
            progress.scores.append((progress.step, self.evaluate(progress.step)))
            if self.settings.keeps_best and progress.best_epoch == len(progress.scores) - 1:
                checkpoints.save("best", progress.step, arrays_of(self.engine.weights), {})

    def _out_of_patience(self) -> bool:
        patience, progress = self.settings.early_stopping_patience, self.progress
        return (
            bool(patience and progress.scores) and len(progress.scores) - 1 - progress.best_epoch >= patience
        )

    def _save_is_due(self) -> bool:
        minutes = (time.perf_counter() - self._saved_at) / 60
        by_steps = self.progress.step % self.settings.save_checkpoint_steps == 0
        return (
            by_steps or self.progress.step == self.steps or minutes >= self.settings.save_checkpoint_minutes
        )

    def _save(self) -> None:
        """Older files go only once the new one is whole, and the one before stays in case it gets damaged."""
        progress, checkpoints, started = self.progress, self.folder.checkpoints, time.perf_counter()
        if progress.step == self._saved_step:
            return
        checkpoints.save("step", progress.step, arrays_of(self._state), asdict(progress))
        checkpoints.keep_only("step", {self._saved_step, progress.step})
        # Each of the two needs the last best model that was saved up to its own step.
        bests = checkpoints.steps("best")
        needed = max((step for step in bests if step < self._saved_step), default=0)
        checkpoints.keep_only("best", {step for step in bests if step >= needed})
        self._saved_step, self._saved_at = progress.step, time.perf_counter()
        if progress.step < self.steps:
            progress.seconds += self._saved_at - started

    def _resume(self) -> None:
        if saved := self.folder.checkpoints.newest():
            self.engine.restore(self._state, saved[0])
            self.progress = Progress(**saved[1])
            self._saved_step = self.progress.step
            log.info("Resuming after update %d", self.progress.step)
        self.folder.cut_log(self.progress.step)
        self._evaluate_if_due()  # a checkpoint may come just before an epoch's scores


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Lists Ctrl-C and SIGTERM instead of dying of them. A second one acts as usual."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def note(number: int, frame: object) -> None:
        received.append(number)
        signal.signal(number, previous[number])

    previous: dict = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
