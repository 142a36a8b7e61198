"""The CRF's recursions, in float64 and log space so that large scores stay finite."""

import numpy as np
from numba import prange

from .numerics import inner, parallel, serial


@inner
def _advance(scores: np.ndarray, transitions: np.ndarray, growth: np.ndarray, out: np.ndarray) -> None:
    """out[j] = log sum over i of exp(scores[i] + transitions[i, j]); growth is exp(transitions - their top)."""
    peak, top = scores.max(), transitions.max()
    out[:] = 0
    for i in range(len(scores)):
        weight = np.exp(scores[i] - peak)
        for j in range(len(out)):
            out[j] += weight * growth[i, j]
    for j in range(len(out)):
        if out[j] > 1e-200:
            out[j] = np.log(out[j]) + peak + top
        else:  # the shared shift underflowed: shift this column by itself
            column = scores + transitions[:, j]
            out[j] = np.log(np.exp(column - column.max()).sum()) + column.max()


@inner
def _sweeps(
    emissions: np.ndarray, transitions: np.ndarray, first: np.ndarray, last: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Log-probability mass up to and including each word's tag, the mass after it, and their total."""
    growth = np.exp(transitions - transitions.max())
    before, after = np.empty_like(emissions), np.empty_like(emissions)  # [words, tags]
    for j in range(len(first)):
        before[0, j], after[-1, j] = first[j] + emissions[0, j], last[j]
    for t in range(1, len(emissions)):
        _advance(before[t - 1], transitions, growth, before[t])
        _advance(after[-t] + emissions[-t], transitions.T, growth.T, after[-t - 1])
        for j in range(len(first)):
            before[t, j] += emissions[t, j]
    ends = before[-1] + last
    return before, after, np.log(np.exp(ends - ends.max()).sum()) + ends.max()


@parallel
def loss_and_gradients(
    emissions: np.ndarray, transitions: np.ndarray, first: np.ndarray, last: np.ndarray, tags: np.ndarray,
    losses: np.ndarray, d_emissions: np.ndarray, d_transitions: np.ndarray, d_last: np.ndarray,
) -> None:  # fmt: skip
    """Adds to zeroed outputs, each with a row an example. A gradient is the expected count less the gold one."""
    count = len(first)
    for example in prange(len(tags)):
        gold, words = tags[example], 0
        while words < len(gold) and gold[words] >= 0:
            words += 1
        if words == 0:
            continue
        scores, d_scores, d_pairs = emissions[example, :words], d_emissions[example], d_transitions[example]
        before, after, total = _sweeps(scores, transitions, first, last)
        losses[example] = total - first[gold[0]] - last[gold[words - 1]]
        for t in range(words):
            losses[example] -= scores[t, gold[t]]
            for j in range(count):
                d_scores[t, j] = np.exp(before[t, j] + after[t, j] - total) - (j == gold[t])
            if t > 0:
                losses[example] -= transitions[gold[t - 1], gold[t]]
                d_pairs[gold[t - 1], gold[t]] -= 1
                for i in range(count):
                    for j in range(count):
                        path = before[t - 1, i] + transitions[i, j] + scores[t, j] + after[t, j]
                        d_pairs[i, j] += np.exp(path - total)
        for j in range(count):
            d_last[example, j] = d_scores[words - 1, j]


@serial
def best_path(
    emissions: np.ndarray, transitions: np.ndarray, first: np.ndarray, last: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Viterbi's tags for [words, tags] scores, and each chosen tag's marginal probability."""
    words, count = emissions.shape
    best, came_from = first + emissions[0], np.zeros((words, count), np.int32)
    for t in range(1, words):
        advanced = np.full(count, -np.inf)
        for i in range(count):
            for j in range(count):
                if best[i] + transitions[i, j] > advanced[j]:
                    advanced[j], came_from[t, j] = best[i] + transitions[i, j], i
        best = advanced + emissions[t]
    before, after, total = _sweeps(emissions, transitions, first, last)
    path, probabilities = np.empty(words, np.int32), np.empty(words)
    tag = np.argmax(best + last)
    for t in range(words - 1, -1, -1):
        path[t], probabilities[t] = tag, np.exp(before[t, tag] + after[t, tag] - total)
        tag = came_from[t, tag]
    return path, probabilities
