import mindspore as ms
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from src.config import Settings
from src.kernels import select_kernels
from src.training.optimizers import Optimizer, learning_rate
from tests.support import FAST, PLAIN, begin, distance, first_gradients, needs_bf16, sample

SHAPES = {"dense.weight": (33, 7), "dense.bias": (33,), "norm.gamma": (7,), "crf.transitions": (3, 3)}
RATES, DECAYS = [0.05, 0.05, 0.05, 0.3], [0.1, 0, 0, 0]


def reference_step(rule, weight, gradient, state, step, rate, decay):
    """From the papers, in float64."""
    if rule == "Momentum":
        state[0] = 0.9 * state[0] + gradient
        return weight - rate * (state[0] + decay * weight)
    state[:] = 0.9 * state[0] + 0.1 * gradient, 0.999 * state[1] + 0.001 * gradient**2
    direction = state[0] / (1 - 0.9**step) / (np.sqrt(state[1] / (1 - 0.999**step)) + 1e-3) + decay * weight
    if rule == "Lamb" and weight.any():
        direction *= np.linalg.norm(weight) / np.linalg.norm(direction)
    return weight - rate * direction


def optimizer_of(rule, kernels):
    rng = np.random.default_rng(0)
    arrays = {name: rng.standard_normal(shape, np.float32) * ("bias" not in name) for name, shape in SHAPES.items()}
    weights = {name: ms.Parameter(array, name) for name, array in arrays.items()}
    numbers = {"learning_rate": 0.05, "crf_learning_rate": 0.3, "weight_decay": 0.1, "eps": 1e-3}
    return Optimizer(weights, Settings("ner", optimizer=rule, **numbers), kernels)


@pytest.mark.parametrize("kernels", [FAST, PLAIN], ids=["fast", "plain"])
@pytest.mark.parametrize("rule", ["AdamWeightDecay", "Lamb", "Momentum"])
def test_updates_follow_the_papers(rule, kernels):
    optimizer, rng = optimizer_of(rule, kernels), np.random.default_rng(1)

    def apply(gradients, pace):
        return optimizer(gradients, pace)

    want, states = [w.asnumpy().astype(float) for w in optimizer.weights], [[0, 0] for _ in SHAPES]
    compiled = kernels.compile(apply)
    for step in range(4):
        gradients = [rng.standard_normal(shape, np.float32) for shape in SHAPES.values()]
        for i, gradient in enumerate(gradients):
            want[i] = reference_step(rule, want[i], 0.25 * gradient, states[i], step + 1, 0.5 * RATES[i], DECAYS[i])
        compiled(ms.mutable(tuple(map(ms.Tensor, gradients))), optimizer.pace(step, 0.5, 0.25)).asnumpy()
    for weight, reference in zip(optimizer.weights, want):
        assert_allclose(weight.asnumpy(), reference, atol=3e-5)


@needs_bf16
@pytest.mark.parametrize("rule", ["AdamWeightDecay", "Lamb", "Momentum"])
def test_bf16_copies_follow_their_weights(rule):
    kernels = select_kernels("cpu", "bf16")
    optimizer, identity = optimizer_of(rule, kernels), ms.Tensor(np.eye(7, dtype=np.float32))
    weight, zero = optimizer.weights[0], ms.Tensor(np.zeros(33, np.float32))
    kernels.hold(optimizer.weights)
    for step in range(2):
        rounded = torch.tensor(weight.asnumpy()).bfloat16().float().T
        assert np.array_equal(kernels.linear(identity, weight, zero).asnumpy(), rounded)
        optimizer(tuple(ms.ops.ones(shape, ms.float32) for shape in SHAPES.values()), optimizer.pace(step, 1, 1))


def test_the_rate_rises_then_falls_and_is_never_zero():
    def rates(**flags):
        return [learning_rate(step, 6, Settings("ner", learning_rate=8.0, **flags)) for step in range(6)]

    assert rates(warmup_ratio=1 / 3) == pytest.approx([4, 8, 8, 6, 4, 2])
    assert rates(warmup_steps=2, decay_power=2, end_learning_rate=4) == pytest.approx([4, 8, 8, 6.25, 5, 4.25])
    assert rates(warmup_ratio=0)[0] == 8
    assert rates(warmup_ratio=1)[-1] == 8


@pytest.mark.parametrize("rule", ["AdamWeightDecay", "Lamb"])
def test_weights_with_one_gradient_between_them_are_updated_alike(rule, small_bert, tmp_path):
    """The LSTM's two biases are added together, and passes and Lamb change gradients in place."""
    flags = {
        "model": small_bert,
        "train_file": sample("ner"),
        "with_lstm": True,
        "precision": "fp32",
        "optimizer": rule,
    }
    whole, split = (
        begin("ner", tmp_path, train_batch_size=8 // passes, accumulation_steps=passes, **flags).trainer()
        for passes in (1, 2)
    )
    assert distance(*(first_gradients(trainer)[1]["lstm.bias_ih"] for trainer in (split, whole))) < 1e-5
    split.update()
    assert_allclose(*(split.engine.weights[name].asnumpy() for name in ("lstm.bias_ih", "lstm.bias_hh")))
