"""What a run starts from: its files, its model and tokenizer, and the defaults that depend on them."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .. import config
from ..checkpoint.folder import ModelFolder
from ..config import BertConfig, Settings
from ..data.digests import digest_files
from ..data.files import Source
from ..data.language import language_of
from ..data.recorded import read_rows
from ..data.records import is_records
from ..data.samples import sample_path
from ..data.tokenizer import Tokenizer
from ..dataset import Updates
from ..errors import UserError
from ..shapes import FixedShapes
from ..training.ranks import ALONE, Ranks
from .held_out import hold_out, note_shared_texts, refuse_shared_files
from .network import Network, open_folder
from .registry import TASKS
from .stand_in import with_stand_in_vocabulary
from .task import Task
from .vocabulary import check_vocabulary, open_tokenizer

log = logging.getLogger(__name__)

STAGES = ("train", "eval", "predict")
_SAMPLED_ITEMS, _SAMPLED_CHARACTERS = 300, 1000  # enough to judge a file's language by
# These change how a run is carried out, not its result. The batch's total size stands in for its split.
_NOT_IDENTITY = {
    *("output_dir", "cache_dir", "save_checkpoint_steps", "save_checkpoint_minutes", "recompute", "dry_run"),
    *("device_target", "device_id", "device_num", "rank_table_file", "host", "port"),
    *("train_batch_size", "accumulation_steps"),
}


@dataclass
class Start:
    settings: Settings
    task: Task
    network: Network
    data: dict[str, Any]  # each stage's items
    sources: dict[str, Source]
    usual_epochs: int

    def identity(self) -> dict[str, Any]:
        """All that decides the run's result. Files count by their contents, wherever they lie."""
        settings = self.settings
        identity = {key: value for key, value in settings.in_use().items() if key not in _NOT_IDENTITY}
        if settings.network:
            identity["network"] = settings.network_overrides  # however it was spaced
        assert settings.train_batch_size
        identity["total_batch_size"] = settings.train_batch_size * settings.accumulation_steps * settings.device_num
        identity |= {f"{stage}_file": self.task.fingerprint(source) for stage, source in self.sources.items()}
        for name in identity.keys() & {"vocab_file_path", "label_file_path"}:
            identity[name] = digest_files([Path(identity[name])])
        if folder := self.network.folder:
            identity["model"] = digest_files(folder.files) if Path(folder.name).exists() else folder.name
            del identity["bert_network"]
        return identity

    def updates(self, fixed_shapes: bool, ranks: Ranks = ALONE) -> Updates:
        settings, examples = self.settings, self.task.training_set(self.data["train"])
        if not len(examples):
            raise UserError(f"{settings.train_file}: no example in it can be trained on.")
        size = settings.train_batch_size
        assert size
        shapes = FixedShapes.for_training(examples, size, self.task.picked_share) if fixed_shapes else None
        return Updates(examples, size, settings.accumulation_steps, settings.seed, shapes, ranks.rank, ranks.count)

    def steps(self, updates: Updates) -> int:
        enough = min(-(-config.FEWEST_DEFAULT_UPDATES // updates.per_epoch), config.MOST_DEFAULT_EPOCHS)
        epochs = self.settings.epoch_num or max(self.usual_epochs, enough)
        return self.settings.train_steps or epochs * updates.per_epoch


def start(settings: Settings) -> Start:
    """The files come before the model: their language picks it, unless --model does."""
    kind = TASKS[settings.task]
    folder = open_folder(settings.model, settings) if settings.model else None
    settings = kind.settle(with_stand_in_vocabulary(settings, folder))
    if not any(getattr(settings, f"{stage}_file") for stage in STAGES):
        settings = _with_sample(kind, settings, folder)
    tokenizer = open_tokenizer(settings, folder) if folder or settings.vocab_file_path else None

    patterns = {stage: getattr(settings, f"{stage}_file") for stage in STAGES}
    sources = {stage: Source(p, settings.encoding, settings.skip_bad_rows) for stage, p in patterns.items() if p}
    refuse_shared_files(sources)
    data, recorded, state = _read(kind, sources, settings, folder)
    texts = {stage: _sample(kind, items) for stage, items in data.items()}
    if folder is None:
        folder, tokenizer = _published(kind, settings, language_of(next(iter(texts.values()))), tokenizer)
    assert tokenizer
    for stage, sample in texts.items():
        check_vocabulary(tokenizer, sample, sources[stage].pattern)

    network = Network.of(settings, folder, tokenizer)
    batch_size = settings.train_batch_size or config.TASK_DEFAULTS[settings.task].train_batch_size
    settings = replace(settings, seq_length=network.seq_length(kind, settings), train_batch_size=batch_size)
    task = kind(settings, tokenizer, network.saved)
    _prepare(task, network, data, sources, recorded, state)
    defaults = config.task_defaults(settings.task, len(data.get("train", ())))
    if settings.eval_share:
        data["train"], data["eval"] = hold_out(task, data["train"], settings)
    elif kind.fine_tunes and {"train", "eval"} <= data.keys() and not recorded:
        note_shared_texts(task, data["train"], data["eval"])
    return Start(_with_rate(settings, defaults, network), task, network, data, sources, defaults.epoch_num)


def _read(
    kind: type[Task], sources: dict[str, Source], settings: Settings, folder: ModelFolder | None
) -> tuple[dict[str, Any], list[str], dict[str, Any]]:
    """Each stage's items, the stages whose record files must wait for the task, and the task's state."""
    state = dict(folder.saved.get("mindbert", {})) if folder else {}
    recorded = [stage for stage, source in sources.items() if kind.record_labels and is_records(source)]
    if recorded and not folder:
        raise UserError("Records hold token ids, not text. Name the model that they were made for with --model.")
    if "train" in recorded:
        state.pop("columns", None)  # those of an earlier training
    data = {stage: [] if stage in recorded else kind.read(sources[stage], stage, settings, state) for stage in sources}
    return data, recorded, state


def _prepare(
    task: Task, network: Network, data: dict[str, Any], sources: dict[str, Source], recorded: list[str],
    state: dict[str, Any],
) -> None:  # fmt: skip
    """Completes `data`, and refuses what the model cannot do with it."""
    if "train" not in data and task.fine_tunes and not task.saved:
        raise UserError(
            f"{network.name} is not trained for this task (it is no {task.architecture}). "
            "Give --train_file, or a fine-tuned model as --model."
        )
    for stage in recorded:
        records = read_rows(sources[stage], task.settings.cache_dir, task.tokenizer, task.record_labels)
        data[stage] = task.from_records(list(records), stage)
    task.prepare(data, sources, state)
    for stage in (stage for stage, items in data.items() if not len(items)):
        raise UserError(f"{sources[stage].pattern}: no row is left once the bad ones are skipped. Correct them.")
    if task.text_counts == (2,) and network.config.type_vocab_size < 2:
        raise UserError("This task reads two texts, but the model's type_vocab_size is 1. Give another model.")


def _with_sample(kind: type[Task], settings: Settings, folder: ModelFolder | None) -> Settings:
    language = language_of(open_tokenizer(settings, folder).vocab) if folder or settings.vocab_file_path else "en"
    stages = STAGES if kind.fine_tunes else STAGES[:2]
    files: dict[str, Any] = {f"{stage}_file": str(sample_path(settings.task, language, stage)) for stage in stages}
    log.info("No file is given, so this runs on the bundled %s sample.", {"en": "English", "zh": "Chinese"}[language])
    return replace(settings, **files, encoding="utf-8")


def _sample(kind: type[Task], items: list[Any]) -> list[str]:
    return [kind.text(item)[:_SAMPLED_CHARACTERS] for item in items[:: len(items) // _SAMPLED_ITEMS + 1]]


def _published(
    kind: type[Task], settings: Settings, language: str, own: Tokenizer | None
) -> tuple[ModelFolder | None, Tokenizer]:
    """The start of a run without --model."""
    size = settings.bert_network
    if kind.fine_tunes:
        name = config.PUBLISHED_MODELS.get((size, language))
        if name is None:
            raise UserError(f"No published {size} model is named for language {language!r}. Give one as --model.")
        log.info("Starting from the published %s", name)
        folder = open_folder(name, settings)
        return folder, open_tokenizer(settings, folder)
    if not settings.train_file:
        raise UserError("There is nothing to score but random weights. Give --model or --train_file.")
    name = settings.vocab_file_path or config.PUBLISHED_MODELS["base", language]
    log.info("Starting from random weights of the %s size, with the vocabulary of %s", size, name)
    return None, own or open_tokenizer(settings, ModelFolder.open(name, with_weights=False))


def _with_rate(settings: Settings, defaults: config.TaskConfig, network: Network) -> Settings:
    rate = defaults.learning_rate if network.folder else config.RANDOM_WEIGHTS_LEARNING_RATE
    rate *= config.OPTIMIZERS[settings.optimizer].rate_factor * BertConfig.hidden_size / network.config.hidden_size
    return replace(settings, learning_rate=float(f"{rate:.3g}")) if settings.learning_rate is None else settings
