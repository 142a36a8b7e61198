"""The CRF against the sum over every tag sequence."""

import itertools

import mindspore as ms
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from src.crf import CRF, decode
from src.data.tags import legal_sequences
from tests.support import FAST, PLAIN


def path_score(path, emissions, transitions, first, last):
    steps = sum(transitions[a, b] for a, b in itertools.pairwise(path))
    return first[path[0]] + sum(emissions[t, tag] for t, tag in enumerate(path)) + steps + last[path[-1]]


def random_crf(rng, count, size, kernels=PLAIN):
    crf = CRF(count, kernels)
    for weight in crf.get_parameters():
        weight.set_data(ms.Tensor(size * rng.standard_normal(weight.shape, np.float32)))
    return crf


@pytest.mark.parametrize("kernels", [FAST, PLAIN], ids=["fast", "plain"])
@pytest.mark.parametrize("size", [1, 3000])
def test_loss_and_gradients_equal_brute_force(kernels, size):
    rng, lengths, count = np.random.default_rng(size), [4, 1, 0, 2], 3
    crf, emissions = random_crf(rng, count, size, kernels), size * rng.standard_normal((4, 4, count), np.float32)
    tags = np.where(np.arange(4) < np.array(lengths)[:, None], rng.integers(count, size=(4, 4)), -1).astype(np.int32)
    weights = np.array([1, 2, 3, 0.5], np.float32)

    arrays = [emissions, *(weight.asnumpy() for weight in crf.get_parameters())]
    exact = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]
    want = 0
    for row, length in enumerate(lengths):
        if length:
            paths = [tags[row, :length].tolist(), *itertools.product(range(count), repeat=length)]
            scores = torch.stack([path_score(path, exact[0][row], *exact[1:]) for path in paths])
            want = want + float(weights[row]) * (scores[1:].logsumexp(0) - scores[0])
    want.backward()

    def loss(scores):
        return (crf(scores, ms.Tensor(tags)) * ms.Tensor(weights)).sum()

    got, (d_emissions, d_weights) = ms.value_and_grad(loss, 0, crf.trainable_params())(ms.Tensor(emissions))
    assert float(got) == pytest.approx(want.item(), rel=1e-5)
    for gradient, reference in zip((d_emissions, *d_weights), exact, strict=True):
        assert_allclose(gradient.asnumpy(), reference.grad, atol=1e-5)


def is_legal(tags, scheme):
    """Written from the schemes' definitions."""
    closes = any(tag[0] == "E" for tag in scheme)
    for before, tag in itertools.pairwise(["O", *tags, "O"]):
        if tag[0] in "IME" and not (before[0] in "BIM" and before[2:] == tag[2:]):
            return False
        if closes and before[0] in "BM" and tag[0] not in "ME":
            return False
    return True


@pytest.mark.parametrize("names", [["O", "B-a", "I-a", "B-b", "I-b"], ["O", "S-a", "B-a", "M-a", "E-a"]])
@pytest.mark.parametrize("seed", range(12))
def test_decoding_finds_the_best_legal_sequence(names, seed):
    rng, size, words = np.random.default_rng(seed), [1, 1e6][seed % 2], 1 + seed % 4
    crf = random_crf(rng, 5, size) if seed % 3 else None
    learned = [w.asnumpy().astype(float) for w in (crf or random_crf(rng, 5, 0)).get_parameters()]
    emissions = size * rng.standard_normal((words, 5))
    paths = [path for path in itertools.product(range(5), repeat=words) if is_legal([names[i] for i in path], names)]
    scores = np.array([path_score(path, emissions, *learned) for path in paths])
    best, chances = paths[scores.argmax()], np.exp(scores - np.logaddexp.reduce(scores))

    path, probabilities = decode(emissions, legal_sequences(names), crf)
    assert tuple(path) == best
    assert_allclose(probabilities, chances @ (np.array(paths) == best), atol=1e-6)
