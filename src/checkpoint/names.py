"""Our weights' names in the `transformers` layout, and those in the zoo's. Loading and saving share them."""

import re

_LAYER, _THEIR_LAYER = "bert.encoder.layers.{n}.", "bert.encoder.layer.{n}."
WORDS = "bert.embeddings.word_embeddings.weight"
TYPES = "bert.embeddings.token_type_embeddings.weight"
POSITIONS = "bert.embeddings.position_embeddings.weight"
DISTANCES = _THEIR_LAYER + "attention.self.relative_table"

# Several names on the right are stacked along the first axis. A module with no row keeps its name.
_MODULES = {
    "bert.embeddings.norm": ["bert.embeddings.LayerNorm"],
    _LAYER + "attention.qkv": [f"{_THEIR_LAYER}attention.self.{part}" for part in ("query", "key", "value")],
    _LAYER + "attention": [_THEIR_LAYER + "attention.self"],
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
}
_WEIGHTS = {
    "bert.words.embedding_table": WORDS,
    "bert.embeddings.token_type_table": TYPES,
    "bert.embeddings.position_table": POSITIONS,
    "masked_lm.output_bias": "cls.predictions.bias",
}
_LEAVES = {"gamma": "weight", "beta": "bias"}

COUNTERS = {"bert.embeddings.position_ids", "bert.embeddings.token_type_ids"}
TIED = {"cls.predictions.decoder.weight": WORDS, "cls.predictions.decoder.bias": "cls.predictions.bias"}

_ZOO_EMBEDDING, _ZOO_LAYER = "bert.bert.bert_embedding_", "bert.bert.bert_encoder.layers.{n}."
_ZOO_MODULES = {
    "bert.embeddings.LayerNorm": _ZOO_EMBEDDING + "postprocessor.layernorm",
    _THEIR_LAYER + "attention.self.query": _ZOO_LAYER + "attention.attention.query_layer",
    _THEIR_LAYER + "attention.self.key": _ZOO_LAYER + "attention.attention.key_layer",
    _THEIR_LAYER + "attention.self.value": _ZOO_LAYER + "attention.attention.value_layer",
    _THEIR_LAYER + "attention.output.dense": _ZOO_LAYER + "attention.output.dense",
    _THEIR_LAYER + "attention.output.LayerNorm": _ZOO_LAYER + "attention.output.layernorm",
    _THEIR_LAYER + "intermediate.dense": _ZOO_LAYER + "intermediate",
    _THEIR_LAYER + "output.dense": _ZOO_LAYER + "output.dense",
    _THEIR_LAYER + "output.LayerNorm": _ZOO_LAYER + "output.layernorm",
    "bert.pooler.dense": "bert.bert.dense",
    "cls.predictions.transform.dense": "bert.cls1.dense",
    "cls.predictions.transform.LayerNorm": "bert.cls1.layernorm",
    "cls.seq_relationship": "bert.cls2.dense",
    "classifier": "bert.dense_1",
    "qa_outputs": "bert.dense1",
}
# Stored name: the zoo's. The CRF and the LSTM also differ in shape, which zoo.py sees to.
TO_ZOO = {
    WORDS: _ZOO_EMBEDDING + "lookup.embedding_table",
    TYPES: _ZOO_EMBEDDING + "postprocessor.token_type_embedding.embedding_table",
    POSITIONS: _ZOO_EMBEDDING + "postprocessor.full_position_embedding.embedding_table",
    DISTANCES: _ZOO_LAYER + "attention.attention._generate_relative_positions_embeddings.embeddings_table",
    "cls.predictions.bias": "bert.cls1.output_bias",
    "crf.transitions": "loss.transitions",
} | {
    f"{stored}.{leaf}": f"{zoo}.{norm_leaf if zoo.endswith('layernorm') else leaf}"
    for stored, zoo in _ZOO_MODULES.items()
    for norm_leaf, leaf in _LEAVES.items()
}
FROM_ZOO = {zoo: stored for stored, zoo in TO_ZOO.items()}
ZOO_LSTM = {  # forward, then reverse
    f"lstm.{leaf}": [f"bert.lstm.{leaf}_l0", f"bert.lstm.{leaf}_l0_reverse"]
    for leaf in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
}


def stored_names(name: str) -> list[str]:
    if name in _WEIGHTS:
        return [_WEIGHTS[name]]
    module, leaf = name.rsplit(".", 1)
    pattern, layer = _without_layer(module)
    return [f"{theirs.format(n=layer)}.{_LEAVES.get(leaf, leaf)}" for theirs in _MODULES.get(pattern, [pattern])]


def renamed(name: str, table: dict[str, str]) -> str:
    """Through TO_ZOO or FROM_ZOO. A name that is not in the table stays as it is."""
    pattern, layer = _without_layer(name)
    return table[pattern].format(n=layer) if pattern in table else name


def current_spelling(stored: str) -> str:
    """Old files say gamma and beta, and a bare encoder's file has no "bert." in front."""
    module, dot, leaf = stored.rpartition(".")
    prefix = "bert." if stored.startswith(("embeddings.", "encoder.", "pooler.")) else ""
    return f"{prefix}{module}{dot}{_LEAVES.get(leaf, leaf)}"


def is_encoder(stored: str) -> bool:
    """Whether every BERT has this weight. The pooler is a head: taggers are saved without it."""
    return stored.startswith(("bert.embeddings.", "bert.encoder."))


def _without_layer(name: str) -> tuple[str, str]:
    number = re.search(r"(?<=\.)\d+(?=\.)", name)
    return (f"{name[: number.start()]}{{n}}{name[number.end() :]}", number[0]) if number else (name, "")
