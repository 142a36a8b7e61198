"""The network that a command runs: its sizes, its sequence length and its first weights."""

from dataclasses import dataclass, replace
from typing import Any

from mindspore.nn.utils import no_init_parameters

from .. import config
from ..checkpoint.folder import ModelFolder
from ..checkpoint.weights import draw_weights, load_weights, named_weights
from ..config import BertConfig, Settings
from ..data.tokenizer import Tokenizer
from ..errors import UserError
from ..kernels import Kernels
from ..training.engine import Engine
from .task import Head


@dataclass(frozen=True)
class Network:
    folder: ModelFolder | None  # None for random weights
    config: BertConfig

    @classmethod
    def of(cls, settings: Settings, folder: ModelFolder | None, tokenizer: Tokenizer) -> "Network":
        if folder:
            sizes = folder.config
        else:
            overrides: dict[str, Any] = {"vocab_size": tokenizer.size} | settings.network_overrides
            sizes = replace(config.NETWORKS[settings.bert_network], **overrides)
        if tokenizer.size > sizes.vocab_size:
            raise UserError(
                f"The vocabulary has {tokenizer.size:,} tokens, but the model has vectors for {sizes.vocab_size:,}. "
                "Use the vocabulary that it was trained with."
            )
        if settings.dropout is not None:
            sizes = replace(sizes, hidden_dropout_prob=settings.dropout, attention_probs_dropout_prob=settings.dropout)
        return cls(folder, sizes)

    @property
    def name(self) -> str:
        return self.folder.name if self.folder else "random weights"

    @property
    def saved(self) -> dict[str, Any]:
        return self.folder.saved if self.folder else {}

    def seq_length(self, kind: type[Head], settings: Settings) -> int:
        positions, asked = self.config.max_position_embeddings, settings.seq_length
        if asked and asked > positions:
            raise UserError(f"--seq_length {asked} is more than the model's {positions} positions. Lower it.")
        if asked or settings.task not in config.TASK_DEFAULTS:
            return asked or positions
        length = config.TASK_DEFAULTS[settings.task].seq_length
        if not settings.train_file:  # a trained model is used at the length that it was trained at
            length = self.saved.get("mindbert", {}).get("seq_length", length if kind.keeps_usual_length else positions)
        return min(length, positions)

    def engine(self, task: Head, kernels: Kernels) -> Engine:
        """Only a command that trains may make up a head that the folder lacks."""
        settings = task.settings
        with no_init_parameters():
            cell = task.network(self.config, kernels)
        if self.folder:
            seed = settings.seed if settings.train_file else None
            load_weights(cell.model, self.folder, new_head_seed=seed, ignore=task.retrained)
        else:
            draw_weights(named_weights(cell.model), self.config.initializer_range, settings.seed)
        for layer in cell.model.bert.encoder.layers if settings.recompute else []:
            kernels.recompute(layer)
        return Engine(cell, kernels)


def open_folder(name: str, settings: Settings) -> ModelFolder:
    return ModelFolder.open(name, overrides=settings.network_overrides)
