"""The model as a library: padded rows, masks, heads of one's own, NEZHA and the LSTM."""

from dataclasses import replace

import mindspore as ms
import numpy as np
import pytest
import torch
from mindspore import nn
from numpy.testing import assert_allclose

from scripts import peer
from src.bert_for_pre_training import BertNetworkWithLoss
from src.bert_model import BertModel, BertTransformer, SelfAttention
from src.checkpoint.folder import ModelFolder
from src.checkpoint.weights import load_weights
from src.config import BertConfig
from src.finetune_eval_model import BertCLSModel, BertNERModel, BertSquadModel
from src.lstm import TwoWayLSTM, padded_order
from tests.support import FAST, PLAIN, VOCAB, begin, command, distance, first_gradients, sample

BOTH = pytest.mark.parametrize("kernels", [FAST, PLAIN], ids=["fast", "plain"])
SMALL = BertConfig(vocab_size=50, hidden_size=12, num_hidden_layers=2, num_attention_heads=2, intermediate_size=20)
IDS = np.random.default_rng(0).integers(5, 50, (3, 9)).astype(np.int32)
TYPES = np.tile(np.arange(9) > 4, (3, 1)).astype(np.int32)
MASK = (np.arange(9) < np.array([[9], [2], [6]])).astype(np.int32)


def tensors(*arrays):
    return [ms.Tensor(array) for array in arrays]


def loaded(kind, path, kernels):
    folder = ModelFolder.open(str(path))
    model = kind(folder.config, kernels=kernels)
    load_weights(getattr(model, "model", model), folder)
    return model


@BOTH
@pytest.mark.parametrize("causal", [False, True])
def test_padded_rows_and_masks_of_who_sees_whom(kernels, causal, small_bert):
    mask = MASK[:, None, :] * np.tri(9, dtype=np.int32) if causal else MASK
    sequence, pooled, table = loaded(BertModel, small_bert, kernels)(*tensors(IDS, TYPES, mask))
    theirs = peer.load("BertModel", small_bert).eval()
    their_mask = torch.tensor(mask[:, None] > 0 if causal else mask)
    want = theirs(torch.tensor(IDS), their_mask, torch.tensor(TYPES))
    assert_allclose(sequence.asnumpy(), want.last_hidden_state.detach(), atol=1e-5)
    assert_allclose(pooled.asnumpy(), want.pooler_output.detach(), atol=1e-5)
    assert_allclose(table.asnumpy(), theirs.embeddings.word_embeddings.weight.detach())


@BOTH
def test_the_zoos_pretraining_call(kernels, small_bert):
    positions, words = np.array([[1, 7], [1, 0], [2, 4]], np.int32), np.array([[9, 8], [7, 0], [6, 5]], np.int32)
    weights, pairs = (positions > 0).astype(np.float32), np.array([[0], [1], [1]], np.int32)
    network = loaded(BertNetworkWithLoss, small_bert, kernels)
    loss = network(*tensors(IDS, MASK, TYPES, pairs, positions, words, weights))
    labels = np.full(IDS.shape, peer.IGNORED)
    np.put_along_axis(labels, positions, np.where(weights, words, peer.IGNORED), 1)
    inputs = [torch.tensor(array).long() for array in (IDS, MASK, TYPES, labels, pairs)]
    want = peer.load("BertForPreTraining", small_bert).eval()(
        *inputs[:3], labels=inputs[3], next_sentence_label=inputs[4]
    )
    assert float(loss) == pytest.approx(want.loss.item(), rel=1e-5)


@pytest.mark.parametrize("kind", [(FAST, False), (PLAIN, False), (PLAIN, True)], ids=["fast", "plain", "compiled"])
def test_a_head_of_ones_own_gets_gradients_through_the_encoder(kind, small_bert):
    class Own(nn.Cell):
        def __init__(self):
            super().__init__()
            self.bert = loaded(BertModel, small_bert, kind[0])
            self.head = nn.Dense(48, 1, weight_init="ones", bias_init="zeros")

        def construct(self, ids, types, mask):
            sequence, pooled, _ = self.bert(ids, types, mask)
            return self.head(pooled).sum() + sequence[:, 1, :7].sum()

    own = Own()
    step = ms.value_and_grad(own, None, [own.bert.words.embedding_table, own.head.bias])
    loss, gradients = (ms.jit(step) if kind[1] else step)(*tensors(IDS, TYPES, MASK))
    theirs = peer.load("BertModel", small_bert).eval()
    out = theirs(*map(torch.tensor, (IDS, MASK, TYPES)))
    want = out.pooler_output.sum() + out.last_hidden_state[:, 1, :7].sum()
    want.backward()
    assert float(loss) == pytest.approx(want.item(), rel=1e-5)
    assert distance(gradients[0].asnumpy(), theirs.embeddings.word_embeddings.weight.grad.numpy()) < 1e-5
    assert gradients[1].asnumpy() == [3]


@BOTH
def test_dropout_acts_only_in_training(kernels):
    model = BertModel(SMALL, True, kernels=kernels)
    first, second = (model(*tensors(IDS, TYPES, MASK))[0].asnumpy() for _ in range(2))
    assert not np.allclose(first, second)
    model.set_train(False)
    assert np.array_equal(*(model(*tensors(IDS, TYPES, MASK))[0].asnumpy() for _ in range(2)))


def test_the_zoos_output_shapes():
    inputs = tensors(IDS, MASK, TYPES)
    assert BertCLSModel(SMALL, False, 4)(*inputs).shape == (3, 4)
    assert BertNERModel(SMALL, False, 5)(*inputs).shape == (27, 5)
    assert BertNERModel(SMALL, False, 5, use_crf=True)(*inputs).shape == (3, 9, 5)
    chances = np.exp(BertSquadModel(SMALL)(*inputs).asnumpy())
    assert_allclose((chances * MASK[:, :, None]).sum(1), np.ones((3, 2)), atol=1e-5)
    layers = BertTransformer(SMALL, return_all_encoders=True)(ms.ops.ones((3, 9, 12)), ms.ops.ones((3, 1, 9)))
    assert [layer.shape for layer in layers] == [(3, 9, 12)] * 2


def test_relative_positions_follow_nezhas_formula():
    config = replace(SMALL, use_relative_positions=True, initializer_range=0.5)
    attention, x = SelfAttention(config, PLAIN, 1), np.random.default_rng(0).standard_normal((1, 40, 12), np.float32)
    got = attention(ms.Tensor(x), ms.ops.ones((1, 1, 40)), None).asnumpy()[0]
    query, key, value = (x[0] @ attention.qkv.weight.asnumpy().T).reshape(40, 3, 2, 6).transpose(1, 2, 0, 3)
    for head, i in np.ndindex(2, 40):
        r = attention.relative_table.asnumpy()[np.clip(np.arange(40) - i, -16, 16) + 16]
        chances = np.exp((key[head] + r) @ query[head, i] / np.sqrt(6))
        assert_allclose(got[i, 6 * head : 6 * head + 6], chances / chances.sum() @ (value[head] + r), atol=2e-5)


def test_the_lstm_equals_torchs_and_ignores_padding():
    ours, theirs = TwoWayLSTM(SMALL, PLAIN), torch.nn.LSTM(12, 6, bidirectional=True)
    for name, weight in ours.parameters_and_names():
        both = [getattr(theirs, f"{name}_l0{direction}").detach().numpy() for direction in ("", "_reverse")]
        weight.set_data(ms.Tensor(np.stack(both)))
    x = np.random.default_rng(0).standard_normal((3, 9, 12), np.float32)
    got = ours(ms.Tensor(x.reshape(-1, 12)), *padded_order(ms.Tensor(MASK))).asnumpy().reshape(3, 9, 12)
    for row, length in enumerate(MASK.sum(1)):
        assert_allclose(got[row, :length], theirs(torch.tensor(x[row, :length]))[0].detach(), atol=1e-5)


OPTIONS = {"crf": {"use_crf": True}, "lstm and nezha": {"with_lstm": True}}


@pytest.mark.parametrize("option", OPTIONS)
def test_both_kernel_sets_and_recomputing_give_the_same_gradients(option, small_bert, tmp_path):
    flags = {"train_file": sample("ner"), "dropout": 0, "precision": "fp32", "seq_length": 12, "train_batch_size": 5}
    if option != "crf":
        sizes = '{"use_relative_positions": true, "hidden_size": 16, "num_hidden_layers": 1}'
        command("pretrain", tmp_path, bert_network="tiny", network=sizes, vocab_file_path=VOCAB, train_steps=1)
        small_bert = tmp_path / "model"
    results = []
    for kernels, recompute in ("cpu", False), ("cpu", True), ("mindspore", True):
        run = begin("ner", tmp_path, model=small_bert, kernels=kernels, recompute=recompute, **flags, **OPTIONS[option])
        results.append(first_gradients(run.trainer()))
    for loss, gradients in results[1:]:
        assert loss == pytest.approx(results[0][0], rel=1e-5)
        for name, gradient in gradients.items():
            assert distance(gradient, results[0][1][name]) < 1e-4, name


def test_packed_lstm_outputs_equal_padded_ones(small_bert, tmp_path):
    run = begin("ner", tmp_path, model=small_bert, train_file=sample("ner"), with_lstm=True, precision="fp32")
    examples = [encoded.examples[0] for encoded in run.task.encode(run.begun.data["train"][:3], False)]
    for example, (packed,) in zip(examples, run.predictor.outputs(examples), strict=True):
        alone = run.task.model(*tensors(example.ids[None], np.ones_like(example.ids)[None], example.types[None]))
        assert_allclose(packed, alone.asnumpy()[example.picks], atol=1e-5)
