"""The MindSpore zoo's .ckpt files, to and from the `transformers` layout."""

import json
import logging
import re
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from ..zoo_stock import ZOO_NUMERICS
from .files import Weights
from .names import DISTANCES, FROM_ZOO, POSITIONS, TO_ZOO, TYPES, WORDS, ZOO_LSTM, renamed

log = logging.getLogger(__name__)

CONFIG_ENTRY = "mindbert_config"  # our exports carry their config.json as bytes, which the zoo passes over
NEVER = -10000.0  # the zoo's score for a transition that cannot happen
_HEAD_WIDTH = 64  # in every published size
_TRAINING_STATE = re.compile(r"(adam_[mv]|lamb_[mv]|moments|accu_grads)\..*")
_CLASSIFIER, _TAGGER = "BertForSequenceClassification", "BertForTokenClassification"


def from_zoo(path: Path, entries: Weights) -> Weights:
    """The weights under their stored names. What is no weight is left out, with a line."""
    weights = {renamed(name, FROM_ZOO): array for name, array in entries.items() if _is_weight(name, array)}
    if state := {name.split(".")[0] for name in entries if not _is_weight(name, entries[name])} - {CONFIG_ENTRY}:
        log.info("The zoo's training state is not used: %s", ", ".join(sorted(state)))
    if unknown := [name for name in weights if name.startswith("bert.bert.")]:
        raise UserError(f"{path}: {unknown[0]} is no weight of the zoo's BERT. Give a checkpoint of that.")
    if DISTANCES.format(n=0) in weights and weights.pop(POSITIONS, None) is not None:
        log.info("NEZHA's table of absolute positions is not used, as in the zoo.")
    for name, directions in ZOO_LSTM.items():
        if found := [weights.pop(direction) for direction in directions if direction in weights]:
            if len(found) != 2 or found[0].shape != found[1].shape:
                raise UserError(f"{path}: {' and '.join(directions)} are no pair. Give a whole checkpoint.")
            weights[name] = np.stack(found)
    if (scores := weights.get("crf.transitions")) is not None:  # [to, from]; the last tags are START and STOP
        weights["crf.transitions"] = scores[:-2, :-2].T
        weights["crf.first"], weights["crf.last"] = scores[:-2, -2], scores[-1, :-2]
        weights |= {name: array[:-2] for name, array in weights.items() if name.startswith("classifier.")}
    return weights


def to_zoo(weights: Weights, saved: dict[str, Any]) -> Weights:
    """The inverse of `from_zoo`, with `saved` as an entry: the zoo's files say nothing of their numerics."""
    weights = dict(weights)
    if "crf.transitions" in weights:
        scores = np.pad(weights["crf.transitions"].T, (0, 2), constant_values=NEVER)
        scores[:-2, -2], scores[-1, :-2] = weights.pop("crf.first"), weights.pop("crf.last")
        weights["crf.transitions"] = scores
        weights["classifier.weight"] = np.pad(weights["classifier.weight"], ((0, 2), (0, 0)))
        weights["classifier.bias"] = np.pad(weights["classifier.bias"], (0, 2), constant_values=NEVER)
    for name, directions in ZOO_LSTM.items():
        weights.update(zip(directions, weights.pop(name, [])))
    entries = {renamed(name, TO_ZOO): array for name, array in weights.items()}
    return entries | {CONFIG_ENTRY: np.frombuffer(json.dumps(saved).encode(), np.uint8)}


def describe(path: Path, entries: Weights, stated: dict[str, Any]) -> dict[str, Any]:
    """The config.json of a checkpoint. `stated` has the user's word on what shapes cannot tell."""
    if CONFIG_ENTRY in entries:
        try:
            return dict(json.loads(entries[CONFIG_ENTRY].tobytes()))
        except (ValueError, TypeError, RecursionError):
            raise UserError(f"{path}: its {CONFIG_ENTRY} is damaged. Export the model again.") from None
    shapes = {renamed(name, FROM_ZOO): array.shape for name, array in entries.items()}

    def shape(name: str) -> tuple[int, ...]:
        if len(shapes.get(name, ())) != 2:
            raise UserError(f"{path}: it has no matrix {renamed(name, TO_ZOO)}. Give a checkpoint of the zoo's BERT.")
        return shapes[name]

    vocabulary, hidden = shape(WORDS)
    relative = DISTANCES.format(n=0) in shapes
    saved: dict[str, Any] = {
        "vocab_size": vocabulary,
        "hidden_size": hidden,
        "intermediate_size": shape("bert.encoder.layer.0.intermediate.dense.weight")[0],
        "num_hidden_layers": len({name.split(".")[3] for name in shapes if name.startswith("bert.encoder.")}),
        "type_vocab_size": shape(TYPES)[0],
        "use_relative_positions": relative,
    } | {key: stated.get(key, value) for key, value in ZOO_NUMERICS.items()}
    if POSITIONS in shapes or not relative:
        saved["max_position_embeddings"] = shape(POSITIONS)[0]

    if relative:
        heads = hidden // shape(DISTANCES.format(n=0))[1]
    elif "num_attention_heads" in stated and stated.get("hidden_size", hidden) == hidden:
        heads = stated["num_attention_heads"]
    elif hidden % _HEAD_WIDTH == 0:
        heads = hidden // _HEAD_WIDTH
    else:
        raise UserError(
            f"{path}: a .ckpt file does not tell its number of heads. State it with --network "
            """'{"num_attention_heads": N}', or give the YAML file of its training as --config_path."""
        )
    log.info(
        "Reading %s with %s heads and %s. If it was trained otherwise, say so with --network.",
        path.name, heads, saved["hidden_act"],
    )  # fmt: skip
    return saved | {"num_attention_heads": heads} | _head(path, shapes)


def _head(path: Path, shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    if "qa_outputs.weight" in shapes:
        return {"architectures": ["BertForQuestionAnswering"]}
    if "classifier.weight" not in shapes:
        return {"architectures": ["BertForPreTraining" if "cls.predictions.bias" in shapes else "BertModel"]}
    crf, lstm = "crf.transitions" in shapes, any(name.startswith("bert.lstm.") for name in shapes)
    words = set(re.findall("[a-z]+", path.stem.lower())) & {"ner", "classifier"}  # the zoo's file prefixes
    kinds = [_TAGGER] if crf or lstm or words == {"ner"} else [_CLASSIFIER] if words == {"classifier"} else []
    if not kinds:
        log.info("%s may be a classifier or a tagger. To settle it, put `classifier` or `ner` in its name.", path.name)
    # The zoo's classes are numbers. Its tags have names, but in a file of their own.
    prefix, count = "" if kinds == [_CLASSIFIER] else "LABEL_", shapes["classifier.weight"][0] - 2 * crf
    return {
        "architectures": kinds or [_CLASSIFIER, _TAGGER],
        "id2label": {str(i): f"{prefix}{i}" for i in range(count)},
        "mindbert": {"use_crf": crf, "with_lstm": lstm},
    }


def _is_weight(name: str, array: np.ndarray) -> bool:
    is_counter = array.size == 1 and not name.endswith(".bias")  # a regression head's bias is one number too
    return not (name == CONFIG_ENTRY or is_counter or _TRAINING_STATE.fullmatch(name) or "." not in name)
