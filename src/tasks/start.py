"""What a run starts from: its files, its model and tokenizer, and the defaults that depend on them."""

import logging
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from mindspore.nn.utils import no_init_parameters

from .. import config
from ..checkpoint.folder import ModelFolder
from ..checkpoint.weights import draw_weights, load_weights, named_weights
from ..config import BertConfig, Settings
from ..data.files import Source
from ..data.language import language_of
from ..data.recorded import read_rows
from ..data.records import is_records
from ..data.samples import sample_path
from ..data.tokenizer import Tokenizer
from ..errors import UserError
from ..kernels import Kernels
from ..training.engine import Engine
from ..training.run_folder import digest_files
from .registry import HEADS, TASKS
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
    task: Any  # a Task or, from `open_model`, any Head
    data: dict[str, Any]  # each stage's items
    sources: dict[str, Source]
    folder: ModelFolder | None  # None for random weights
    config: BertConfig

    def identity(self) -> dict[str, Any]:
        """All that decides the run's result. Files count by their contents, wherever they lie."""
        settings = self.settings
        identity = {key: value for key, value in settings.in_use().items() if key not in _NOT_IDENTITY}
        if settings.network:
            identity["network"] = settings.network_overrides  # however it was spaced
        identity["total_batch_size"] = settings.total_batch_size
        identity |= {f"{stage}_file": self.task.fingerprint(source) for stage, source in self.sources.items()}
        for name in identity.keys() & {"vocab_file_path", "label_file_path"}:
            identity[name] = digest_files([Path(identity[name]).expanduser()])
        if self.folder:
            local = Path(self.folder.name).expanduser().exists()
            identity["model"] = digest_files(self.folder.files) if local else self.folder.name
            del identity["bert_network"]
        return identity

    def engine(self, kernels: Kernels) -> Engine:
        """The task's network, with the weights that the run starts from."""
        with no_init_parameters():
            network = self.task.network(self.config, kernels)
        if self.folder:
            seed = self.settings.seed if "train" in self.data else None
            load_weights(network.model, self.folder, new_head_seed=seed, ignore=self.task.retrained)
        else:
            draw_weights(named_weights(network.model), self.config.initializer_range, self.settings.seed)
        for layer in network.model.bert.encoder.layers if self.settings.recompute else []:
            kernels.recompute(layer)
        return Engine(network, kernels)


def start(kind: type[Task], settings: Settings) -> Start:
    folder = _open(settings.model, settings) if settings.model else None
    settings = kind.settle(with_stand_in_vocabulary(settings, folder))
    tokenizer = open_tokenizer(settings, folder) if folder or settings.vocab_file_path else None
    if not any(getattr(settings, f"{stage}_file") for stage in STAGES):
        settings = _with_sample(settings, language_of(tokenizer.vocab) if tokenizer else "en")
        tokenizer = tokenizer and open_tokenizer(settings, folder)

    patterns = {stage: getattr(settings, f"{stage}_file") for stage in STAGES}
    sources = {stage: Source(p, settings.encoding, settings.skip_bad_rows) for stage, p in patterns.items() if p}
    state = dict(folder.saved.get("mindbert", {})) if folder else {}
    recorded = [stage for stage, source in sources.items() if kind.record_labels and is_records(source)]
    if recorded and not folder:
        raise UserError("Records hold token ids, not text. Name the model that they were made for with --model.")
    if "train" in recorded:
        state.pop("columns", None)  # those of an earlier training
    data = {stage: [] if stage in recorded else kind.read(sources[stage], stage, settings, state) for stage in sources}
    texts = {stage: _sample(kind, items) for stage, items in data.items()}

    if folder is None:
        folder, tokenizer = _published(settings, language_of(next(iter(texts.values()))), tokenizer)
    assert tokenizer
    for stage, sample in texts.items():
        check_vocabulary(tokenizer, sample, sources[stage].pattern)
    network = _network(settings, folder, tokenizer)
    settings = _with_defaults(settings, folder, network)

    task = kind(settings, tokenizer, folder.saved if folder else {})
    if "train" not in data and settings.task != "pretrain" and not task.saved:
        raise UserError(
            f"{folder and folder.name} is not trained for this task (it is no {kind.architecture}). "
            "Give --train_file, or a fine-tuned model as --model."
        )
    for stage in recorded:
        records = read_rows(sources[stage], settings.cache_dir, tokenizer, kind.record_labels)
        data[stage] = task.from_records(list(records), stage)
    task.prepare(data, sources, state)
    for stage in (stage for stage, items in data.items() if not len(items)):
        raise UserError(f"{sources[stage].pattern}: no row is left once the bad ones are skipped. Correct them.")
    _check_segments(task, network)
    if settings.eval_share:
        data["train"], data["eval"] = _hold_out(task, data["train"], settings)
    return Start(settings, task, data, sources, folder, network)


def open_model(settings: Settings) -> Start:
    """A trained model, to use as it is. For `predict` and `export`, its config.json says what the task is."""
    if not settings.model:
        raise UserError("Name the model with --model: a hub name, a model folder or a checkpoint file.")
    folder = _open(settings.model, settings)
    name = settings.task if settings.task in HEADS else _trained_task(folder, settings)
    tokenizer, kind = open_tokenizer(settings, folder), HEADS.get(name) or TASKS[name]
    settings = replace(settings, task=name)
    settings = replace(settings, seq_length=_seq_length(settings, folder, folder.config))
    task = kind(settings, tokenizer, folder.saved)
    if isinstance(task, Task):
        task.prepare({}, {}, dict(folder.saved.get("mindbert", {})))
    return Start(settings, task, {}, {}, folder, _network(settings, folder, tokenizer))


def command_for(settings: Settings) -> str:
    """The command that suits a model's head."""
    architectures = _open(settings.model, settings).saved.get("architectures") or []
    if any(TASKS[name].architecture in architectures for name in config.FINE_TUNING):
        return "predict"
    return "embed" if architectures == ["BertModel"] else "fill-mask"


def _trained_task(folder: ModelFolder, settings: Settings) -> str:
    architectures = folder.saved.get("architectures") or []
    names = [name for name, kind in TASKS.items() if kind.architecture in architectures]
    if names == ["classifier", "ner"]:  # the zoo's checkpoints of the two look alike
        if not settings.label_file_path:
            raise UserError(
                f"{folder.name} could be a classifier or a tagger. Put `classifier` in its file name, or give a "
                "tagger's --label_file_path."
            )
        return "ner"
    return names[0] if names else "pretrain"


def _open(name: str, settings: Settings) -> ModelFolder:
    return ModelFolder.open(name, overrides=settings.network_overrides)


def _with_sample(settings: Settings, language: str) -> Settings:
    log.info("No file is given, so this runs on the bundled %s sample.", {"en": "English", "zh": "Chinese"}[language])
    stages = STAGES[:2] if settings.task == "pretrain" else STAGES
    files: dict[str, Any] = {f"{stage}_file": str(sample_path(settings.task, language, stage)) for stage in stages}
    return replace(settings, **files, encoding="utf-8")


def _sample(kind: type[Task], items: list[Any]) -> list[str]:
    return [kind.text(item)[:_SAMPLED_CHARACTERS] for item in items[:: len(items) // _SAMPLED_ITEMS + 1]]


def _published(settings: Settings, language: str, own: Tokenizer | None) -> tuple[ModelFolder | None, Tokenizer]:
    """The start of a run without --model."""
    size = settings.bert_network
    if settings.task != "pretrain":
        name = config.PUBLISHED_MODELS.get((size, language))
        if name is None:
            raise UserError(f"No published {size} model is named for language {language!r}. Give one as --model.")
        log.info("Starting from the published %s", name)
        folder = _open(name, settings)
        return folder, open_tokenizer(settings, folder)
    if not settings.train_file:
        raise UserError("There is nothing to score but random weights. Give --model or --train_file.")
    name = settings.vocab_file_path or config.PUBLISHED_MODELS["base", language]
    log.info("Starting from random weights of the %s size, with the vocabulary of %s", size, name)
    return None, own or open_tokenizer(settings, ModelFolder.open(name, with_weights=False))


def _network(settings: Settings, folder: ModelFolder | None, tokenizer: Tokenizer) -> BertConfig:
    if folder:
        network = folder.config
    else:
        sizes: dict[str, Any] = {"vocab_size": tokenizer.size} | settings.network_overrides
        network = replace(config.NETWORKS[settings.bert_network], **sizes)
    if tokenizer.size > network.vocab_size:
        raise UserError(
            f"The vocabulary has {tokenizer.size:,} tokens, but the model has vectors for {network.vocab_size:,}. "
            "Use the vocabulary that it was trained with."
        )
    if settings.dropout is not None:
        network = replace(network, hidden_dropout_prob=settings.dropout, attention_probs_dropout_prob=settings.dropout)
    return network


def _check_segments(task: Task, network: BertConfig) -> None:
    pairs = task.settings.next_sentence if task.settings.task == "pretrain" else task.text_counts == (2,)
    if pairs and network.type_vocab_size < 2:
        raise UserError("This task reads two texts, but the model's type_vocab_size is 1. Give another model.")


def _seq_length(settings: Settings, folder: ModelFolder | None, network: BertConfig) -> int:
    positions = network.max_position_embeddings
    if settings.seq_length and settings.seq_length > positions:
        raise UserError(f"--seq_length {settings.seq_length} is more than the model's {positions} positions. Lower it.")
    if settings.seq_length or settings.task in HEADS:
        return settings.seq_length or positions
    usual = config.TASK_DEFAULTS[settings.task].seq_length
    if folder and not settings.train_file:  # a trained model is used at the length that it was trained at
        unstated = positions if settings.task in ("ner", "classifier") else usual
        usual = folder.saved.get("mindbert", {}).get("seq_length", unstated)
    return min(usual, positions)


def _with_defaults(settings: Settings, folder: ModelFolder | None, network: BertConfig) -> Settings:
    defaults = config.TASK_DEFAULTS[settings.task]
    rate = defaults.learning_rate if folder else config.RANDOM_WEIGHTS_LEARNING_RATE
    rate *= config.OPTIMIZERS[settings.optimizer].rate_factor * BertConfig.hidden_size / network.hidden_size
    return replace(
        settings,
        seq_length=_seq_length(settings, folder, network),
        train_batch_size=settings.train_batch_size or defaults.train_batch_size,
        learning_rate=float(f"{rate:.3g}") if settings.learning_rate is None else settings.learning_rate,
    )


def _hold_out(task: Task, items: list[Any], settings: Settings) -> tuple[list[Any], list[Any]]:
    """Items that share a text stay on one side, or the score would partly be one on training data."""
    draws = np.random.default_rng(settings.seed).random(len(items))
    by_text = dict(zip(map(task.text, items), draws))
    draws = np.array([by_text[task.text(item)] for item in items])
    held = draws <= np.sort(draws)[max(1, round(settings.eval_share * len(items))) - 1]
    if held.all():
        raise UserError(f"--eval_share {settings.eval_share} leaves nothing to train on. Lower it.")
    log.info("Holding out %s of %s training examples", f"{held.sum():,}", f"{len(items):,}")
    return list(compress(items, ~held)), list(compress(items, held))
