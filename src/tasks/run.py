"""One run, from settings to a finished output folder: train, save, evaluate, predict, report."""

import collections
import itertools
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

from ..checkpoint.folder import save_model
from ..kernels import Kernels
from ..training.console import progress_bar
from ..training.devices import open_device
from ..training.engine import arrays_of
from ..training.evaluation import Evaluation
from ..training.loop import Trainer
from ..training.ranks import ALONE, Ranks
from ..training.report import render_report
from ..training.run_folder import RunFolder
from .predictor import Predictor
from .start import Start
from .task import Prediction

log = logging.getLogger(__name__)

_ITEMS_A_ROUND = 64  # what each rank predicts before they all exchange results


class Run:
    """All ranks train, predict and score; only the leader writes."""

    def __init__(self, begun: Start, folder: RunFolder, join: Callable[[Kernels], Ranks] | None = None) -> None:
        self.begun, self.folder, self.settings, self.task = begun, folder, begun.settings, begun.task
        kernels = open_device(self.settings)
        self.ranks = join(kernels) if join else ALONE
        self.engine = begun.network.engine(self.task, kernels)
        self.predictor = Predictor(self.task, self.engine)
        self.evaluations: dict[int, Evaluation] = {}  # by step

    def finish(self) -> dict[str, float]:
        data, notes = self.begun.data, self.task.notes
        metrics: dict[str, float] = {}
        evaluation, kept_step = None, 0
        if "train" in data:
            metrics, kept_step = self._train()
        if "eval" in data:
            evaluation = self.evaluations.get(kept_step) or self._evaluate()
            metrics = evaluation.scores | metrics
            for note in evaluation.notes:
                self.task.note(note)
        predictions = self._predictions("predict") if "predict" in data else iter(())
        if not self.ranks.leads:
            collections.deque(predictions, maxlen=0)  # does its share, and keeps nothing
            return metrics
        if "predict" in data:
            self.folder.write_predictions(predictions)
        notes += [f"Skipped {row}" for source in self.begun.sources.values() for row in source.skipped]
        shown, network = self.settings.in_use(), self.begun.network
        shown |= {"model": network.name}
        shown |= {"kernels": self.engine.kernels.name, "precision": self.engine.kernels.precision}
        shown |= self.task.tokenizer.options | asdict(network.config)
        title = f"mindbert {self.settings.task}"
        self.folder.finish(metrics, render_report(title, shown, metrics, self.folder.losses(), evaluation, notes))
        return metrics

    def trainer(self) -> Trainer:
        settings, task, ranks = self.settings, self.task, self.ranks
        updates = self.begun.updates(self.engine.kernels.static_shapes, ranks)
        steps = self.begun.steps(updates)
        log.info(
            "Training on %s examples for %s updates of %s (%.3g epochs), at a peak rate of %g",
            f"{len(updates.examples):,}", f"{steps:,}", updates.size, steps / updates.per_epoch, settings.learning_rate,
        )  # fmt: skip
        evaluate = self._score_epoch if "eval" in self.begun.data else None
        return Trainer(settings, self.engine, updates, steps, task.loss_inputs, evaluate, self.folder, ranks)

    def _train(self) -> tuple[dict[str, float], int]:
        """Trains and saves the model. Returns its metrics, and the step that the saved weights are from."""
        trainer, task = self.trainer(), self.task
        progress = trainer.run()
        kept_step = progress.step
        if progress.scores:
            kept_step, which = (progress.best_step(), "best") if self.settings.keeps_best else (kept_step, "last")
            epoch = [step for step, _ in progress.scores].index(kept_step) + 1
            early = f", stopping early after epoch {len(progress.scores)}" * (progress.step < trainer.steps)
            task.note(f"Kept the {which} model, from epoch {epoch} (update {kept_step:,}){early}.")
            task.notes.append(f"{task.main_score()} by epoch: {', '.join(f'{s:.2f}' for _, s in progress.scores)}")
        else:  # no loss has judged the last update yet: weights that give no finite output are not saved
            next(self.predictor.outputs([trainer.updates.examples.get(0, 0)]))
        if self.ranks.leads:
            self.save_model(self.folder.path / "model")
        return {"steps": progress.step, "train_tokens": progress.tokens, "train_seconds": progress.seconds}, kept_step

    def save_model(self, path: Path) -> None:
        weights = self.task.weights_to_save(arrays_of(self.engine.weights))
        save_model(path, weights, self.begun.network.config, self.task.tokenizer, self.task.description())

    def _score_epoch(self, step: int, between_rounds: Callable[[], None]) -> float:
        evaluation = self.evaluations[step] = self._evaluate(between_rounds)
        name = self.task.main_score()
        best = max(self.evaluations, key=lambda step: self.evaluations[step].scores[name])
        self.evaluations = {key: self.evaluations[key] for key in (best, step)}
        log.info("After update %s: %s %.2f", f"{step:,}", name, evaluation.scores[name])
        return evaluation.scores[name]

    def _evaluate(self, between_rounds: Callable[[], None] | None = None) -> Evaluation:
        items, started = self.begun.data["eval"], time.perf_counter()
        evaluation = self.task.score(items, list(self._predictions("eval", between_rounds)))
        evaluation.scores |= {"eval_examples": len(items), "eval_seconds": time.perf_counter() - started}
        return evaluation

    def _predictions(self, stage: str, between_rounds: Callable[[], None] | None = None) -> Iterator[Prediction]:
        """Each item's prediction, in order. Of n ranks, each makes every nth."""
        items, ranks = self.begun.data[stage], self.ranks
        own = self.predictor(items[ranks.rank :: ranks.count])
        with progress_bar(ranks.leads, desc=stage, total=len(items), leave=False, delay=2) as bar:
            for _ in range(0, len(items), _ITEMS_A_ROUND * ranks.count):
                parts = ranks.gather(list(itertools.islice(own, _ITEMS_A_ROUND)))
                count = sum(map(len, parts))
                yield from (parts[index % ranks.count][index // ranks.count] for index in range(count))
                bar.update(count)
                if between_rounds:
                    between_rounds()
