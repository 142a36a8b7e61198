"""Keeps what is scored apart from what is trained on."""

import logging
from itertools import compress
from typing import Any

import numpy as np

from ..config import Settings
from ..data.files import Source
from ..errors import UserError
from .task import Task

log = logging.getLogger(__name__)


def hold_out(task: Task, items: list[Any], settings: Settings) -> tuple[list[Any], list[Any]]:
    """Items that share a text stay on one side, or the score would partly be one on training data."""
    texts = _texts(task, items)
    by_text = dict(zip(texts, np.random.default_rng(settings.seed).random(len(items))))
    draws = np.array([by_text[text] for text in texts])
    held = draws <= np.sort(draws)[max(1, round(settings.eval_share * len(items))) - 1]
    if held.all():
        raise UserError(f"--eval_share {settings.eval_share} leaves nothing to train on. Lower it.")
    log.info("Holding out %s of %s training examples", f"{held.sum():,}", f"{len(items):,}")
    return list(compress(items, ~held)), list(compress(items, held))


def refuse_shared_files(sources: dict[str, Source]) -> None:
    """A folder or glob easily takes in the other stage's file. Naming the same files twice is no accident."""
    if {"train", "eval"} <= sources.keys():
        train, scored = ({path.resolve() for path in sources[stage].paths()} for stage in ("train", "eval"))
        if train != scored and (shared := train & scored):
            raise UserError(
                f"{min(shared)} is in both --train_file and --eval_file, so its scores would be of training data. "
                "Move it, or name the files with a glob."
            )


def note_shared_texts(task: Task, train: list[Any], scored: list[Any]) -> None:
    """Public sets have some too, and their scores are defined with them."""
    seen = set(_texts(task, train))
    if shared := sum(text in seen for text in _texts(task, scored)):
        task.note(f"eval: {shared:,} of {len(scored):,} examples have a text that is also trained on.")


def _texts(task: Task, items: list[Any]) -> list[str]:
    """Without the case and spacing, which a tokenizer may not see. Questions share their long contexts."""
    texts = [task.text(item) for item in items]
    plain = {text: " ".join(text.casefold().split()) for text in set(texts)}
    return [plain[text] for text in texts]
