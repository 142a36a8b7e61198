"""The network as an ONNX graph, with free batch size and length.

It is written out here because MindSpore's own exporter has no Erf, which GELU needs, and no free shapes.
"""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ..config import HIDDEN_SCORE, RELATIVE_DISTANCE, SIGMOID_GELUS, BertConfig
from .files import Weights

INPUTS = ("input_ids", "input_mask", "token_type_ids")
_OPSET, _IR_VERSION = 17, 8  # the first with LayerNormalization


def onnx_model(head: str, config: BertConfig, weights: Weights) -> onnx.ModelProto:
    """`weights` go by our names. `head` is one of classifier, ner, squad, fill-mask or embed."""
    graph = _Bert(config, weights)
    output = "vectors" if head == "embed" else "logits"
    graph.nodes.append(helper.make_node("Identity", [graph.output(head, graph.encoder())], [output]))
    axes = ["batch", None] if head == "classifier" else ["batch", "length", None]
    proto = helper.make_graph(
        graph.nodes,
        "bert",
        [helper.make_tensor_value_info(name, TensorProto.INT32, ["batch", "length"]) for name in INPUTS],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, axes)],
        graph.constants,
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    return helper.make_model(proto, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="mindbert")


class _Bert:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self, config: BertConfig, weights: Weights) -> None:
        self.config, self.weights = config, weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.words = self.constant(weights["bert.words.embedding_table"])

    def constant(self, value: Any) -> str:
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a name, or a value that becomes a constant."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"{kind}_{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def linear(self, x: str, name: str, rows: slice = slice(None)) -> str:
        weight, bias = self.weights[f"{name}.weight"][rows], self.weights[f"{name}.bias"][rows]
        return self.op("Add", self.op("MatMul", x, weight.T), bias)

    def norm(self, x: str, name: str) -> str:
        gamma, beta = self.weights[f"{name}.gamma"], self.weights[f"{name}.beta"]
        return self.op("LayerNormalization", x, gamma, beta, epsilon=float(self.config.layer_norm_eps))

    def gelu(self, x: str) -> str:
        op = self.op
        if self.config.hidden_act == "gelu":
            return op("Mul", op("Mul", x, op("Add", op("Erf", op("Div", x, 2**0.5)), 1.0)), 0.5)
        linear, cubic = SIGMOID_GELUS[self.config.hidden_act]
        return op("Mul", x, op("Sigmoid", op("Mul", x, op("Add", op("Mul", op("Mul", x, x), cubic), linear))))

    def encoder(self) -> str:  # [batch, length, hidden]
        op, (ids, mask, types) = self.op, INPUTS
        places, distances = op("Range", 0, op("Gather", op("Shape", ids), 1), 1), ""
        x = op(
            "Add", op("Gather", self.words, ids), op("Gather", self.weights["bert.embeddings.token_type_table"], types)
        )
        if self.config.use_relative_positions:  # [queries, keys]
            distances = op("Sub", op("Add", places, RELATIVE_DISTANCE), op("Unsqueeze", places, [1]))
            distances = op("Clip", distances, 0, 2 * RELATIVE_DISTANCE)
        else:
            x = op("Add", x, op("Gather", self.weights["bert.embeddings.position_table"], places))
        x = self.norm(x, "bert.embeddings.norm")
        padding = op("Sub", 1.0, op("Cast", op("Unsqueeze", mask, [1, 2]), to=TensorProto.FLOAT))
        hidden_keys = op("Mul", padding, HIDDEN_SCORE)  # [batch, 1, 1, length]
        for index in range(self.config.num_hidden_layers):
            layer = f"bert.encoder.layers.{index}"
            context = self.attention(x, f"{layer}.attention", hidden_keys, distances)
            x = self.norm(op("Add", self.linear(context, f"{layer}.attention_output"), x), f"{layer}.attention_norm")
            fed = self.linear(self.gelu(self.linear(x, f"{layer}.feed_forward.up")), f"{layer}.feed_forward.down")
            x = self.norm(op("Add", fed, x), f"{layer}.feed_forward_norm")
        return x

    def attention(self, x: str, name: str, hidden_keys: str, distances: str) -> str:
        op, hidden, heads = self.op, self.config.hidden_size, self.config.num_attention_heads
        parts = (self.linear(x, f"{name}.qkv", slice(i * hidden, (i + 1) * hidden)) for i in range(3))
        query, key, value = (op("Reshape", part, [0, 0, heads, -1]) for part in parts)  # [batch, length, heads, width]

        def swap(x: str) -> str:  # length and heads
            return op("Transpose", x, perm=[0, 2, 1, 3])

        scores = op("MatMul", swap(query), op("Transpose", key, perm=[0, 2, 3, 1]))  # [batch, heads, queries, keys]
        if distances:
            relative = op("Gather", self.weights[f"{name}.relative_table"], distances)  # [queries, keys, width]
            scores = op("Add", scores, swap(op("MatMul", query, op("Transpose", relative, perm=[0, 2, 1]))))
        probs = op("Softmax", op("Add", op("Mul", scores, (hidden // heads) ** -0.5), hidden_keys))
        context = swap(op("MatMul", probs, swap(value)))
        if distances:
            context = op("Add", context, op("MatMul", swap(probs), relative))
        return op("Reshape", context, [0, 0, hidden])

    def lstm(self, x: str) -> str:
        def reordered(name: str) -> np.ndarray:  # ONNX's gates are input, output, forget, cell
            enter, forget, candidate, leave = np.split(self.weights[f"lstm.{name}"], 4, 1)
            return np.concatenate([enter, leave, forget, candidate], 1)

        op, width = self.op, self.config.hidden_size // 2
        states = op(
            "LSTM",
            op("Transpose", x, perm=[1, 0, 2]),
            reordered("weight_ih"),
            reordered("weight_hh"),
            np.concatenate([reordered("bias_ih"), reordered("bias_hh")], 1),
            op("ReduceSum", INPUTS[1], [1], keepdims=0),
            direction="bidirectional",
            hidden_size=width,
        )  # [length, 2, batch, width]
        return op("Reshape", op("Transpose", states, perm=[2, 0, 1, 3]), [0, 0, 2 * width])

    def output(self, head: str, x: str) -> str:
        op = self.op
        if head == "classifier":
            return self.linear(op("Tanh", self.linear(op("Gather", x, 0, axis=1), "bert.pooler")), "classifier.dense")
        if head == "ner":
            return self.linear(self.lstm(x) if "lstm.weight_ih" in self.weights else x, "classifier.dense")
        if head == "squad":
            return self.linear(x, "span")
        if head == "fill-mask":
            x = self.norm(self.gelu(self.linear(x, "masked_lm.dense")), "masked_lm.norm")
            return op("Add", op("MatMul", x, op("Transpose", self.words)), self.weights["masked_lm.output_bias"])
        return x
