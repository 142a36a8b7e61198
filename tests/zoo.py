"""The zoo's BERT as a reference: its checkpoints with random weights, and its arithmetic in NumPy."""

import mindspore as ms
import numpy as np

from tests.support import VOCAB

TOKENS, HIDDEN, INNER, HEADS, LAYERS = len(VOCAB.read_text().splitlines()), 24, 40, 3, 2
NETWORK = {"num_attention_heads": HEADS}
E, L = "bert.bert.bert_embedding_", "bert.bert.bert_encoder.layers."
RELATIVE = "attention.attention._generate_relative_positions_embeddings.embeddings_table"


def random_weights(head, labels=5, crf=False, lstm=False, nezha=False, positions=512):
    shapes = {
        E + "lookup.embedding_table": (TOKENS, HIDDEN),
        E + "postprocessor.token_type_embedding.embedding_table": (2, HIDDEN),
        E + "postprocessor.full_position_embedding.embedding_table": (positions, HIDDEN),
    }

    def dense(name, outputs=HIDDEN, inputs=HIDDEN):
        shapes.update({f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)})

    norms = [E + "postprocessor"]
    for layer in (f"{L}{i}." for i in range(LAYERS)):
        for part in ("attention.query_layer", "attention.key_layer", "attention.value_layer", "output.dense"):
            dense(f"{layer}attention.{part}")
        dense(layer + "intermediate", INNER)
        dense(layer + "output.dense", HIDDEN, INNER)
        norms += [layer + "attention.output", layer + "output"]
        shapes |= {layer + RELATIVE: (33, HIDDEN // HEADS)} if nezha else {}
    dense("bert.bert.dense")
    if head == "pretrain":
        dense("bert.cls1.dense")
        dense("bert.cls2.dense", 2)
        norms.append("bert.cls1")
        shapes["bert.cls1.output_bias"] = (TOKENS,)
    elif head == "squad":
        dense("bert.dense1", 2)
    else:
        dense("bert.dense_1", labels + 2 * crf)
    shapes |= {"loss.transitions": (labels + 2, labels + 2)} if crf else {}
    for end in ("_l0", "_l0_reverse") * lstm:
        for kind, inputs in (("ih", HIDDEN), ("hh", HIDDEN // 2)):
            shapes[f"bert.lstm.weight_{kind}{end}"] = (2 * HIDDEN, inputs)
            shapes[f"bert.lstm.bias_{kind}{end}"] = (2 * HIDDEN,)
    shapes |= {f"{name}.layernorm.{leaf}": (HIDDEN,) for name in norms for leaf in ("gamma", "beta")}
    rng = np.random.default_rng(0)
    # The embeddings are small enough for the norm's epsilon to matter.
    return {
        name: np.float32(rng.normal(name.endswith("gamma"), 1e-3 if "embedding_table" in name else 0.3, shape))
        for name, shape in shapes.items()
    }


def write_ckpt(path, weights):
    """With the training state that the zoo saves too."""
    state = {"global_step": np.int32([7]), "scale_sense": np.float32(65536)}
    state |= {f"lamb_m.{name}": array for name, array in weights.items() if "dense" in name}
    ms.save_checkpoint([{"name": name, "data": ms.Tensor(x)} for name, x in (weights | state).items()], str(path))
    return path


def padded_rows(rows, length):
    """input_ids, input_mask and token_type_ids. Each row is three tokens shorter than the one before."""
    rng = np.random.default_rng(length)
    mask = np.arange(length) < length - 3 * np.arange(rows)[:, None]
    return [np.int32(x * mask) for x in (rng.integers(0, TOKENS, mask.shape), 1, rng.integers(0, 2, mask.shape))]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def log_softmax(x):
    return x - np.logaddexp.reduce(x, -1, keepdims=True)


def logits(w, head, ids, types, fast_gelu=False):
    """For one example without padding. Pretraining gives its masked-LM logits."""

    def dense(x, name):
        return x @ w[name + ".weight"].T.astype(float) + w[name + ".bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-7)
        return x * w[name + ".layernorm.gamma"] + w[name + ".layernorm.beta"]

    def gelu(x):
        return x * (sigmoid(1.702 * x) if fast_gelu else (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2)

    def lstm(x, end):
        h = c = np.zeros(HIDDEN // 2)
        for step in x:
            gates = sum(
                w[f"bert.lstm.weight_{k}{end}"] @ v + w[f"bert.lstm.bias_{k}{end}"]
                for k, v in (("ih", step), ("hh", h))
            )
            i, f, g, o = np.split(gates, 4)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            yield (h := sigmoid(o) * np.tanh(c))

    n, words = len(ids), w[E + "lookup.embedding_table"]
    x = words[ids] + w[E + "postprocessor.token_type_embedding.embedding_table"][types]
    if f"{L}0.{RELATIVE}" not in w:
        x = x + w[E + "postprocessor.full_position_embedding.embedding_table"][:n]
    x = norm(x, E + "postprocessor")
    for layer in (f"{L}{i}." for i in range(LAYERS)):
        q, k, v = (
            dense(x, f"{layer}attention.attention.{part}_layer").reshape(n, HEADS, -1)
            for part in ("query", "key", "value")
        )
        table = w.get(layer + RELATIVE, np.zeros((33, HIDDEN // HEADS)))
        r = table[np.clip(np.arange(n) - np.arange(n)[:, None], -16, 16) + 16][:, :, None]  # [i, j, 1, width]
        p = np.exp(log_softmax(np.einsum("ihd,ijhd->hij", q, k + r) / (HIDDEN // HEADS) ** 0.5))
        context = np.einsum("hij,ijhd->ihd", p, v + r).reshape(n, HIDDEN)
        x = norm(x + dense(context, layer + "attention.output.dense"), layer + "attention.output")
        x = norm(x + dense(gelu(dense(x, layer + "intermediate")), layer + "output.dense"), layer + "output")
    if head == "pretrain":
        return norm(gelu(dense(x, "bert.cls1.dense")), "bert.cls1") @ words.T + w["bert.cls1.output_bias"]
    if head == "classifier":
        x = np.tanh(dense(x[0], "bert.bert.dense"))
    if "bert.lstm.bias_ih_l0" in w:
        x = np.hstack([list(lstm(x, "_l0")), list(lstm(x[::-1], "_l0_reverse"))[::-1]])
    return dense(x, "bert.dense1" if head == "squad" else "bert.dense_1")
