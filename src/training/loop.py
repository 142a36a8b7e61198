"""The one training loop. It knows no task."""

import logging
import math
import signal
import time
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace

import mindspore as ms
import numpy as np

from ..checkpoint.state import DamagedError
from ..config import LOSS_SCALE_WINDOW, Settings
from ..dataset import Batch, Updates
from ..errors import Interrupted, UserError
from .console import deferred_signals, progress_bar
from .engine import Engine, arrays_of
from .optimizers import Optimizer, learning_rate
from .ranks import ALONE, Ranks
from .run_folder import RunFolder

log = logging.getLogger(__name__)


@dataclass
class Progress:
    """All that a resumed run needs beside its weights and the optimizer's moments."""

    step: int = 0
    tokens: int = 0
    seconds: float = 0.0
    loss_scale: float | None = None  # in fp16 only
    clean_updates: int = 0  # since the loss scale last changed
    scores: list[tuple[int, float]] = field(default_factory=list)  # (step, score) for each epoch

    def best_step(self, until: float = math.inf) -> int:
        """Of the epochs that had ended by step `until`: the earliest of equals, or 0 if there are none."""
        ended = [pair for pair in self.scores if pair[0] <= until]
        return max(ended, key=lambda pair: pair[1])[0] if ended else 0


@dataclass
class Trainer:
    settings: Settings
    engine: Engine
    updates: Updates
    steps: int
    loss_inputs: Callable[[Batch], tuple]
    # Given the step, and a function to call now and then, which stops the run if asked to. Higher is better.
    evaluate: Callable[[int, Callable[[], None]], float] | None
    folder: RunFolder
    ranks: Ranks = ALONE

    def __post_init__(self) -> None:
        kernels = self.engine.kernels
        self.optimizer = optimizer = Optimizer(self.engine.weights, self.settings, kernels)

        def apply(gradients: tuple[ms.Tensor, ...], pace: ms.Tensor) -> ms.Tensor:
            return optimizer(gradients, pace)

        self._apply = kernels.compile(apply)
        self.engine.hold(optimizer.state())
        self._state = self.engine.weights | optimizer.state()
        self._peak = self.settings.learning_rate or 1.0  # a module with its own peak learns even if the others' is 0
        self._schedule = replace(self.settings, learning_rate=self._peak)
        self.progress = Progress()
        self._signals: list[int] = []
        self._checkpoint_steps, self._saved_at = [0], time.perf_counter()  # the last two

    def run(self) -> Progress:
        """Trains from the folder's newest checkpoint, and leaves the weights to keep in the engine."""
        progress = self.resume()
        # The plain kernels' dropout comes from the device's generator.
        ms.set_seed(hash((self.settings.seed, progress.step, self.ranks.rank)) % (2**31 - 1) + 1)
        recent: deque[dict[str, float]] = deque(maxlen=50)
        bar = progress_bar(self.ranks.leads, total=self.steps, initial=progress.step, unit="update", smoothing=0.05)
        with bar, deferred_signals() as self._signals:
            self._evaluate_if_due()  # a checkpoint may come just before an epoch's scores
            while progress.step < self.steps and not self._out_of_patience():
                recent.append(line := self.update())
                if self.ranks.leads:
                    self.folder.log(line)
                timed = list(recent)[1:] or [line]  # the first update also compiles
                speed = sum(line["tokens"] for line in timed) / sum(line["seconds"] for line in timed)
                bar.set_postfix_str(f"loss {line['loss']:.4f}, {speed:,.0f} tokens/s", refresh=False)
                bar.update()
                self._save_or_stop_if_due()
                self._evaluate_if_due()
            self.save()
            self._save_or_stop_if_due()  # no signal may be swallowed
        if self.settings.keeps_best and progress.best_step() not in (0, progress.step):
            self._restore_best()
        return progress

    def update(self) -> dict[str, float]:
        """Makes the next update, and returns its line of the log."""
        settings, progress, started = self.settings, self.progress, time.perf_counter()
        batches, tokens = self.updates.get(progress.step, self.ranks.total)
        passes = [self.loss_inputs(batch) for batch in batches]
        fp16 = self.engine.kernels.precision == "fp16"
        scale = (progress.loss_scale or settings.loss_scale) if fp16 else 1.0
        loss, gradients, norm = self.engine.gradients(passes, scale, self.ranks)
        while scale > 1 and not math.isfinite(norm):  # fp16 overflowed on some rank: all try again
            scale, progress.clean_updates = scale / 2, 0
            loss, gradients, norm = self.engine.gradients(passes, scale, self.ranks)
        if not math.isfinite(loss + norm):
            raise _diverged("The loss or its gradient", progress.step + 1)

        rate = learning_rate(progress.step, self.steps, settings)
        share = learning_rate(progress.step, self.steps, self._schedule) / self._peak
        clip = min(1.0, settings.max_grad_norm / (norm + 1e-6)) if settings.max_grad_norm else 1.0
        self._apply(gradients, self.optimizer.pace(progress.step, share, clip / scale)).asnumpy()

        if fp16:
            progress.clean_updates = (progress.clean_updates + 1) % LOSS_SCALE_WINDOW
            progress.loss_scale = scale if progress.clean_updates else 2 * scale
        seconds = time.perf_counter() - started
        progress.step, progress.tokens = progress.step + 1, progress.tokens + tokens
        progress.seconds += seconds
        return {
            "step": progress.step,
            "loss": loss,
            "learning_rate": rate,
            "grad_norm": norm,
            "tokens": tokens,
            "seconds": round(seconds, 6),
        }

    def _evaluate_if_due(self) -> None:
        progress = self.progress
        ends_epoch = progress.step % self.updates.per_epoch == 0 or progress.step == self.steps
        scored = progress.step == (progress.scores[-1][0] if progress.scores else 0)
        if self.evaluate and ends_epoch and not scored:
            progress.scores.append((progress.step, self.evaluate(progress.step, self._save_or_stop_if_due)))
            if self.settings.keeps_best and progress.best_step() == progress.step and self.ranks.leads:
                self.folder.checkpoints.save("best", progress.step, arrays_of(self.engine.weights), {})
                self._prune()

    def _out_of_patience(self) -> bool:
        patience, progress = self.settings.early_stopping_patience, self.progress
        if not patience:
            return False
        best_step = progress.best_step()
        return sum(step > best_step for step, _ in progress.scores) >= patience

    def _save_or_stop_if_due(self) -> None:
        """Clocks and signals differ from rank to rank, so the ranks decide together."""
        settings, step = self.settings, self.progress.step
        due = step % settings.save_checkpoint_steps == 0 or step == self.steps
        due |= time.perf_counter() - self._saved_at >= 60 * settings.save_checkpoint_minutes
        anywhere_due, stop = self.ranks.total(due, bool(self._signals))
        if anywhere_due or stop:
            self.save()
        if stop:
            number = self._signals[0] if self._signals else signal.SIGTERM
            raise Interrupted(f"Saved after update {step}. The same command resumes.", number)

    def save(self) -> None:
        progress, started = self.progress, time.perf_counter()
        if progress.step == self._checkpoint_steps[-1]:
            return
        self._checkpoint_steps = [self._checkpoint_steps[-1], progress.step]
        if self.ranks.leads:
            arrays = arrays_of(self._state)
            if not all(np.isfinite(array).all() for array in arrays.values()):  # no loss has judged them yet
                raise _diverged("The weights", progress.step)
            self.folder.sync_log()
            self.folder.checkpoints.save("step", progress.step, arrays, asdict(progress))
            self._prune()
        self.ranks.wait()
        self._saved_at = time.perf_counter()
        if progress.step < self.steps:
            progress.seconds += self._saved_at - started

    def _prune(self) -> None:
        """Older files go only once the new one is whole, and the one before stays in case it gets damaged."""
        self.folder.checkpoints.keep_only("step", set(self._checkpoint_steps))
        # A checkpoint needs the best model of its time, and may be from before or after its own step's scores.
        times = [math.inf, *self._checkpoint_steps, *(step - 1 for step in self._checkpoint_steps)]
        self.folder.checkpoints.keep_only("best", {self.progress.best_step(until) for until in times})

    def resume(self) -> Progress:
        if saved := self.folder.checkpoints.newest():
            self.engine.restore(self._state, saved[0])
            self.progress = Progress(**saved[1])
            log.info("Resuming after update %d", self.progress.step)
        step, stored = self.progress.step, self.folder.checkpoints.steps("step")
        if len(set(self.ranks.gather(step))) > 1:
            raise UserError(f"{self.folder.path}: the hosts see different checkpoints in it. Run again in a minute.")
        self._checkpoint_steps = [max((older for older in stored if older < step), default=0), step]
        if self.ranks.leads:
            self.folder.rewind(step)
        return self.progress

    def _restore_best(self) -> None:
        self.ranks.wait()  # for the leader to have written it
        try:
            weights, _ = self.folder.checkpoints.load("best", self.progress.best_step())
        except DamagedError as error:
            raise UserError(f"{error} It holds the best epoch. Restore it, or name another --output_dir.") from None
        self.engine.restore(self.engine.weights, weights)


def _diverged(what: str, step: int) -> UserError:
    return UserError(
        f"{what} stopped being finite at update {step}; nothing was saved from it. "
        "Start a new run with a lower --learning_rate, or with --precision fp32."
    )
