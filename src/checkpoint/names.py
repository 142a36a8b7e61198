"""Our weights' names in the `transformers` layout. Loading and saving share this table."""

import re

_LAYER, _THEIR_LAYER = "bert.encoder.layers.{n}.", "bert.encoder.layer.{n}."

# Several names on the right are stacked along the first axis.
_MODULES = {
    "bert.embeddings.norm": ["bert.embeddings.LayerNorm"],
    _LAYER + "attention.qkv": [f"{_THEIR_LAYER}attention.self.{part}" for part in ("query", "key", "value")],
    _LAYER + "attention_output": [_THEIR_LAYER + "attention.output.dense"],
    _LAYER + "attention_norm": [_THEIR_LAYER + "attention.output.LayerNorm"],
    _LAYER + "feed_forward.up": [_THEIR_LAYER + "intermediate.dense"],
    _LAYER + "feed_forward.down": [_THEIR_LAYER + "output.dense"],
    _LAYER + "feed_forward_norm": [_THEIR_LAYER + "output.LayerNorm"],
    "bert.pooler": ["bert.pooler.dense"],
    "masked_lm.dense": ["cls.predictions.transform.dense"],
    "masked_lm.norm": ["cls.predictions.transform.LayerNorm"],
    "next_sentence.dense": ["cls.seq_relationship"],
    "classifier.dense": ["classifier"],
    "span": ["qa_outputs"],
    "crf": ["crf"],
}
_WEIGHTS = {
    "bert.words.embedding_table": "bert.embeddings.word_embeddings.weight",
    "bert.embeddings.token_type_table": "bert.embeddings.token_type_embeddings.weight",
    "bert.embeddings.position_table": "bert.embeddings.position_embeddings.weight",
    "masked_lm.output_bias": "cls.predictions.bias",
}
_LEAVES = {"gamma": "weight", "beta": "bias"}

# Counters, and copies of the tied word table and its bias.
NOT_WEIGHTS = {
    "bert.embeddings.position_ids",
    "bert.embeddings.token_type_ids",
    "cls.predictions.decoder.weight",
    "cls.predictions.decoder.bias",
}


def stored_names(name: str) -> list[str]:
    if name in _WEIGHTS:
        return [_WEIGHTS[name]]
    module, leaf = name.rsplit(".", 1)
    layer = "".join(re.findall(r"\d+", module))
    return [
        f"{theirs.format(n=layer)}.{_LEAVES.get(leaf, leaf)}"
        for theirs in _MODULES[re.sub(r"\d+", "{n}", module)]
    ]


def current_spelling(stored: str) -> str:
    """Old files say gamma and beta, and a bare encoder's file has no "bert." in front."""
    module, _, leaf = stored.rpartition(".")
    prefix = "bert." if stored.startswith(("embeddings.", "encoder.", "pooler.")) else ""
    return f"{prefix}{module}.{_LEAVES.get(leaf, leaf)}"


def is_encoder(stored: str) -> bool:
    """Whether every BERT has this weight. The pooler is a head: taggers are saved without it."""
    return stored.startswith(("bert.embeddings.", "bert.encoder."))
