"""Whole networks against `transformers`: outputs, every gradient, and twenty updates."""

import mindspore as ms
import numpy as np
import pytest
import torch
from mindspore.nn.utils import no_init_parameters
from numpy.testing import assert_allclose

from scripts import peer
from src.bert_for_pre_training import BertPreTraining
from src.checkpoint.folder import ModelFolder
from src.checkpoint.names import stored_names
from src.checkpoint.weights import load_weights
from src.errors import UserError
from src.kernels import select_kernels
from tests.support import begin, distance, first_gradients, needs_bf16, sample

TASKS = ["pretrain", "ner", "classifier", "squad"]
WITHOUT_GRADIENT = ("key.bias", "qa_outputs.bias")  # a softmax ignores a shift, so theirs is rounding noise


def pair(task, model, folder, bf16=False, **flags):
    """Our trainer and the peer's, from the same weights."""
    settings = {"dropout": 0, "train_steps": 20, "train_batch_size": 6, "learning_rate": 1e-3, "seq_length": 48}
    run = begin(task, folder, model=model, train_file=sample(task), **settings | flags)
    theirs = peer.twin(run, folder / "start")
    if task == "squad":
        theirs.qa_outputs.register_forward_hook(lambda _, __, logits: logits + theirs.hidden)
        theirs.register_forward_pre_hook(hide_question, with_kwargs=True)
    return run.trainer(), peer.Trainer(theirs, bf16)


def hide_question(model, _, inputs):
    """Our softmax runs over [CLS] and the context; theirs would include the question and the padding."""
    seen = inputs["token_type_ids"].clone()
    seen[torch.arange(len(seen)), inputs["attention_mask"].sum(1) - 1], seen[:, 0] = 0, 1
    model.hidden = (1 - seen[:, :, None]) * -1e9


def our_gradients(trainer):
    (loss, gradients), named = first_gradients(trainer), {}
    for name, gradient in gradients.items():
        named.update(zip(stored_names(name), np.split(gradient, len(stored_names(name)))))
    return loss, named


def their_gradients(theirs, examples):
    loss = theirs.gradients(examples)
    return loss, {name: weight.grad.numpy().copy() for name, weight in theirs.model.named_parameters()}


def twenty_losses(ours, theirs):
    pairs = []
    for step in range(20):
        line = ours.update()
        pairs.append((line["loss"], theirs.update(ours.updates.draw(step)[0], line["learning_rate"])))
    return np.array(pairs).T


@pytest.mark.parametrize("kernels", ["cpu", "mindspore"])
@pytest.mark.parametrize("task", TASKS)
def test_gradients_and_twenty_updates_match_in_fp32(task, kernels, small_bert, tmp_path):
    ours, theirs = pair(task, small_bert, tmp_path, kernels=kernels, precision="fp32")
    loss, gradients = our_gradients(ours)
    want_loss, want = their_gradients(theirs, ours.updates.draw(0)[0])
    assert loss == pytest.approx(want_loss, rel=1e-5)
    assert gradients.keys() == want.keys()
    for name, gradient in gradients.items():
        noise = 1e-6 if name.endswith(WITHOUT_GRADIENT) else 2e-7
        assert np.abs(gradient - want[name]).max() < 1e-4 * np.abs(want[name]).max() + noise, name
    assert_allclose(*twenty_losses(ours, theirs), rtol=1e-4)


@needs_bf16
@pytest.mark.parametrize("task", ["pretrain", "ner"])
def test_bf16_is_no_further_from_fp32_than_torchs_is(task, small_bert, tmp_path):
    ours, exact = pair(task, small_bert, tmp_path, precision="bf16")
    twin, rounded = pair(task, small_bert, tmp_path, bf16=True, precision="fp32")
    examples = ours.updates.draw(0)[0]
    want = their_gradients(exact, examples)[1]
    names = [name for name in want if not name.endswith(WITHOUT_GRADIENT)]
    ours_off, theirs_off = (
        [distance(gradients[name], want[name]) for name in names]
        for _, gradients in (our_gradients(ours), their_gradients(rounded, examples))
    )
    assert np.mean(ours_off) <= np.mean(theirs_off)
    assert max(ours_off) <= max(theirs_off)
    our_losses, want_losses = twenty_losses(ours, exact)
    # Both are a few roundings' random walk, so which is nearer varies: only their size is compared.
    assert distance(our_losses, want_losses) <= 2 * distance(twenty_losses(twin, rounded)[1], want_losses)


@pytest.fixture(scope="module")
def published():
    try:
        return ModelFolder.open("google-bert/bert-base-uncased")
    except UserError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize(
    ("kernels", "precision"), [("mindspore", "fp32"), ("cpu", "fp32"), pytest.param("cpu", "bf16", marks=needs_bf16)]
)
def test_published_base_gives_the_same_states_and_logits(published, kernels, precision):
    texts = sample("pretrain").read_text().split("\n\n")[:3]
    rows = [
        published.tokenizer().join(ids[:length], ids[-9:])
        for ids, length in zip(published.tokenizer().ids(texts), (60, 7, 33))
    ]
    ids, types, mask = np.zeros((3, 3, 72), np.int32)
    for row, (row_ids, row_types) in enumerate(rows):
        ids[row, : len(row_ids)], types[row, : len(row_ids)], mask[row, : len(row_ids)] = (row_ids, row_types, 1)
    with torch.no_grad():
        theirs = peer.load("BertForPreTraining", published.path).eval()
        want = theirs(*(torch.tensor(a).long() for a in (ids, mask, types)), output_hidden_states=True)
    with no_init_parameters():
        model = BertPreTraining(published.config, kernels=select_kernels(kernels, precision))
    load_weights(model, published)

    real = mask > 0
    states = model.bert(*map(ms.Tensor, (ids, types, mask)))[0].asnumpy()[real]
    positions = np.tile(np.arange(72, dtype=np.int32), (3, 1))
    words = model(*map(ms.Tensor, (ids, mask, types, positions)))[0].asnumpy()[real.ravel()]
    want_states, want_words = (
        want.hidden_states[-1].numpy()[real],
        want.prediction_logits.log_softmax(-1).numpy()[real],
    )
    if precision == "fp32":
        assert_allclose(states, want_states, atol=1e-4, rtol=0)
        assert_allclose(words, want_words, atol=1e-3, rtol=0)
    else:
        for got, reference in (
            (states, want_states),
            (words - words.mean(1, keepdims=True), want_words - want_words.mean(1, keepdims=True)),
        ):
            cosines = (got * reference).sum(1) / np.linalg.norm(got, axis=1) / np.linalg.norm(reference, axis=1)
            assert cosines.mean() >= 0.999
