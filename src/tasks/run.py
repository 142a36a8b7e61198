"""One run, from settings to a finished output folder: train, save, evaluate, predict, report."""

import logging
import time
from dataclasses import asdict
from pathlib import Path

from tqdm import tqdm

from .. import config
from ..checkpoint.folder import save_model
from ..config import Settings
from ..dataset import FixedShapes, Updates
from ..errors import UserError
from ..training.devices import open_device
from ..training.engine import arrays_of
from ..training.evaluation import Evaluation
from ..training.loop import Trainer
from ..training.report import render_report
from ..training.run_folder import RunFolder
from .classifier import Classification
from .ner import Tagging
from .pretrain import Pretraining
from .squad import Answering
from .start import Start, start
from .task import Predictor, Task

log = logging.getLogger(__name__)

TASKS: dict[str, type[Task]] = {
    "pretrain": Pretraining,
    "classifier": Classification,
    "ner": Tagging,
    "squad": Answering,
}


def run(settings: Settings) -> tuple[Path, dict[str, float]]:
    """Returns the output folder and its metrics. An unfinished run resumes; a finished one is left alone."""
    begun = start(TASKS[settings.task], settings)
    folder = RunFolder(settings.output_dir, begun.identity())
    with folder.claim():
        if folder.finished:
            log.info("This run has finished before; its results are in %s", folder.path)
        else:
            log.info("Writing to %s", folder.path)
            Run(begun, folder).finish()
        return folder.path, folder.metrics()


class Run:
    def __init__(self, begun: Start, folder: RunFolder) -> None:
        self.begun, self.folder, self.settings, self.task = begun, folder, begun.settings, begun.task
        self.engine = begun.engine(open_device(self.settings))
        self.predictor = Predictor(self.task, self.engine)
        self.evaluations: dict[int, Evaluation] = {}  # by step

    def finish(self) -> None:
        data, metrics, notes = self.begun.data, {}, self.task.notes
        evaluation, kept_step = None, 0
        if "train" in data:
            metrics, kept_step = self._train()
        if "eval" in data:
            evaluation = self.evaluations.get(kept_step) or self._evaluate()
            metrics = evaluation.scores | metrics
            for note in evaluation.notes:
                self.task.note(note)
        if "predict" in data:
            items = tqdm(
                self.predictor(data["predict"]), "predict", len(data["predict"]), leave=False, delay=2
            )
            self.folder.write_predictions(items)
        notes += [f"Skipped {row}" for source in self.begun.sources.values() for row in source.skipped]
        shown = self.settings.in_use()
        shown |= {"model": self.begun.folder.name if self.begun.folder else "random weights"}
        shown |= {"kernels": self.engine.kernels.name, "precision": self.engine.kernels.precision}
        shown |= self.task.tokenizer.options | asdict(self.begun.config)
        title = f"mindbert {self.settings.task}"
        self.folder.finish(
            metrics, render_report(title, shown, metrics, self.folder.losses(), evaluation, notes)
        )

    def trainer(self) -> Trainer:
        settings, task = self.settings, self.task
        examples, batch_size, shapes = (
            task.training_set(self.begun.data["train"]),
            settings.train_batch_size,
            None,
        )
        assert batch_size
        if not len(examples):
            raise UserError(f"{settings.train_file}: no example in it can be trained on.")
        if self.engine.kernels.static_shapes:
            length = min(-(-examples.longest // 16) * 16, task.seq_length)
            shapes = FixedShapes(batch_size, length, task.picked_share, most_shapes=6)
        updates = Updates(examples, batch_size, settings.accumulation_steps, settings.seed, shapes)
        enough = min(-(-config.FEWEST_DEFAULT_UPDATES // updates.per_epoch), config.MOST_DEFAULT_EPOCHS)
        epochs = settings.epoch_num or max(config.TASK_DEFAULTS[settings.task].epoch_num, enough)
        steps = settings.train_steps or epochs * updates.per_epoch
        log.info(
            "Training on %s examples for %s updates of %s (%.3g epochs), at a peak rate of %g",
            f"{len(examples):,}", f"{steps:,}", updates.size, steps / updates.per_epoch, settings.learning_rate,
        )  # fmt: skip
        evaluate = self._score_epoch if "eval" in self.begun.data else None
        return Trainer(settings, self.engine, updates, steps, task.loss_inputs, evaluate, self.folder)

    def _train(self) -> tuple[dict[str, float], int]:
        """Trains and saves the model. Returns its metrics, and the step that the saved weights are from."""
        trainer, task = self.trainer(), self.task
        progress = trainer.run()
        kept_step = progress.step
        if progress.scores:
            kept = progress.best_epoch if self.settings.keeps_best else len(progress.scores) - 1
            kept_step, which = progress.scores[kept][0], "best" if self.settings.keeps_best else "last"
            early = (
                f", stopping early after epoch {len(progress.scores)}"
                if progress.step < trainer.steps
                else ""
            )
            task.note(f"Kept the {which} model, from epoch {kept + 1} (update {kept_step:,}){early}.")
            task.notes.append(
                f"{task.main_score()} by epoch: {', '.join(f'{s:.2f}' for _, s in progress.scores)}"
            )
        else:  # no loss has judged the last update yet: weights that give no finite output are not saved
            next(self.predictor.outputs([trainer.updates.examples.get(0, 0)]))
        head = {"architectures": [task.architecture], **task.head()}
        head["mindbert"] = {"seq_length": task.seq_length, **head.get("mindbert", {})}
        weights = task.weights_to_save(arrays_of(self.engine.weights))
        save_model(self.folder.path / "model", weights, self.begun.config, task.tokenizer, head)
        return {
            "steps": progress.step,
            "train_tokens": progress.tokens,
            "train_seconds": progress.seconds,
        }, kept_step

    def _score_epoch(self, step: int) -> float:
        evaluation = self.evaluations[step] = self._evaluate()
        name = self.task.main_score()
        best = max(self.evaluations, key=lambda step: self.evaluations[step].scores[name])
        self.evaluations = {key: self.evaluations[key] for key in (best, step)}
        log.info("After update %s: %s %.2f", f"{step:,}", name, evaluation.scores[name])
        return evaluation.scores[name]

    def _evaluate(self) -> Evaluation:
        items, started = self.begun.data["eval"], time.perf_counter()
        predictions = list(tqdm(self.predictor(items), "evaluate", len(items), leave=False, delay=2))
        evaluation = self.task.score(items, predictions)
        evaluation.scores |= {"eval_examples": len(items), "eval_seconds": time.perf_counter() - started}
        return evaluation
