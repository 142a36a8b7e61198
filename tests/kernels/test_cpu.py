"""Each fast kernel against the plain one, values and gradients, at awkward sizes."""

import math
import subprocess
import sys

import mindspore as ms
import numpy as np
import pytest
from numpy.testing import assert_allclose

from src.errors import UserError
from src.kernels import select_kernels
from src.kernels.cpu import onednn
from tests.support import FAST, PLAIN, PRECISIONS, ROOT, distance, needs_bf16

OFF = (0.0, 0, None)


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [ms.Tensor(rng.standard_normal(shape, np.float32)) for shape in shapes]


def value_and_gradients(function, inputs):
    out = function(*inputs)
    upstream = ms.Tensor(np.random.default_rng(1).standard_normal(out.shape, np.float32))
    gradients = ms.grad(lambda *xs: (function(*xs) * upstream).sum(), tuple(range(len(inputs))))(*inputs)
    return [t.asnumpy() for t in (out, *(gradients if isinstance(gradients, tuple) else [gradients]))]


def sees(rows, queries, keys):
    mask = np.random.default_rng(2).random((rows, queries, keys)) < 0.6
    mask[:, :, 0] = True
    return ms.Tensor(mask, ms.float32)


ROWS = ms.Tensor(np.array([[3, 0, 3], [6, 3, 1]], np.int32))
CASES = {
    "gather": (lambda k, table: k.gather(table, ROWS), [(7, 5)]),
    "join": (lambda k, a, b: k.join(a, b), [(3, 5), (3, 2)]),
    "total": (lambda k, x: k.total(x, ms.Tensor([[2.0], [-0.5]])).reshape(1), [(2, 7)]),
    "label loss": (lambda k, x: k.label_loss(x, ms.Tensor([4, -1, 0], ms.int32)), [(3, 5)]),
    "linear": (lambda k, *xs: k.linear(*xs), [(3, 43, 131), (77, 131), (77,)]),
    "linear, one row": (lambda k, *xs: k.linear(*xs), [(1, 5), (1, 5), (1,)]),
    "erf gelu": (lambda k, x: k.gelu(x * 3, "gelu"), [(5, 67)]),
    "tanh gelu": (lambda k, x: k.gelu(x * 3, "gelu_new"), [(5, 67)]),
    "quick gelu": (lambda k, x: k.gelu(x * 3, "quick_gelu"), [(5, 67)]),
    "feed forward": (lambda k, *xs: k.feed_forward(*xs, "gelu"), [(37, 9), (70, 9), (70,), (9, 70), (9,)]),
    "add and norm": (lambda k, *xs: k.add_norm(*xs, 1e-12, OFF), [(2, 9, 83), (2, 9, 83), (83,), (83,)]),
    "norm": (lambda k, x, *xs: k.add_norm(x, None, *xs, 1e-5, OFF), [(1, 17), (17,), (17,)]),
    "log softmax": (lambda k, x: k.log_softmax(x * 30), [(3, 1031)]),
    "attention, padding": (
        lambda k, x, w, b: k.attention(x, w * 0.2, b, sees(3, 1, 13), 3, OFF),
        [(3, 13, 21), (63, 21), (63,)],
    ),
    "attention, who sees whom": (
        lambda k, x, w, b: k.attention(x, w * 0.2, b, sees(1, 129, 129), 1, OFF),
        [(1, 129, 8), (24, 8), (24,)],
    ),
    "attention, relative": (
        lambda k, x, w, b, r: k.attention(x, w * 0.2, b, sees(2, 1, 23), 3, OFF, r),
        [(2, 23, 21), (63, 21), (63,), (9, 7)],
    ),
    "lstm": (lambda k, x, w: k.lstm(x, w * 0.3), [(2, 3, 11, 76), (2, 76, 19)]),
    "lstm, one step": (lambda k, x, w: k.lstm(x, w)[..., :1] + w.sum(), [(2, 1, 1, 8), (2, 8, 2)]),
}


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("case", CASES)
def test_matches_plain_mindspore(case, precision):
    operation, shapes = CASES[case]
    got, want = (
        value_and_gradients(lambda *xs, k=kernels: operation(k, *xs), normal(*shapes))
        for kernels in (select_kernels("cpu", precision), PLAIN)
    )
    for ours, theirs in zip(got, want, strict=True):
        assert ours.shape == theirs.shape
        assert distance(ours, theirs) < {"fp32": 5e-6, "bf16": 2e-2}[precision]


@pytest.mark.parametrize("relative", [False, True])
def test_packed_attention_keeps_examples_apart(relative):
    lengths = [1, 40, 2, 19]
    owners, offsets = np.repeat(np.arange(4), lengths), ms.Tensor(np.cumsum([0, *lengths]), ms.int32)
    blocks = ms.Tensor((owners[:, None] == owners)[None], ms.float32)
    inputs = normal((62, 12), (36, 12), (36,), *[(33, 6)] * relative)
    got, want = (
        value_and_gradients(lambda x, w, b, *r, k=k, m=mask: k.attention(x, w * 0.2, b, m, 2, OFF, *r), inputs)
        for k, mask in ((FAST, offsets), (PLAIN, blocks))
    )
    for ours, theirs in zip(got, want, strict=True):
        assert distance(ours, theirs) < 5e-6


def test_erf_gelu_is_exact_to_float32():
    x = np.linspace(-12, 12, 4001, dtype=np.float32)
    want = [value * 0.5 * math.erfc(-value / math.sqrt(2)) for value in x.tolist()]
    assert_allclose(FAST.gelu(ms.Tensor(x[None]), "gelu").asnumpy()[0], want, atol=1e-6)


def noise(count):
    return ms.Tensor(np.random.default_rng(3).integers(2**31, size=count), ms.int32)


def test_dropout_keeps_its_share_independently():
    ones = ms.ops.ones((400, 500), ms.float32)
    first, again, other = (FAST.dropout(ones, (0.1, site, noise(400))).asnumpy() for site in (1, 1, 2))
    assert_allclose(np.unique(first), [0, 1 / 0.9])
    assert np.array_equal(first, again)
    dropped = first == 0
    assert dropped.mean() == pytest.approx(0.1, abs=0.003)
    for neighbour in other == 0, np.roll(dropped, 1, 0), np.roll(dropped, 1, 1):
        assert (dropped & neighbour).mean() == pytest.approx(0.01, abs=0.001)


OFFSETS = ms.Tensor([0, 4, 11], ms.int32)
WITH_DROPOUT = {
    "dropout": (lambda x: FAST.dropout(x, (0.4, 1, noise(11))), [(11, 6)]),
    "add and norm": (lambda *xs: FAST.add_norm(*xs, 1e-12, (0.4, 1, noise(11))), [(11, 6), (11, 6), (6,), (6,)]),
    "attention": (
        lambda x, w, b: FAST.attention(x, w * 0.3, b, OFFSETS, 2, (0.4, 1, noise(11))),
        [(11, 6), (18, 6), (18,)],
    ),
    "relative attention": (
        lambda x, w, b, r: FAST.attention(x, w * 0.3, b, OFFSETS, 2, (0.4, 1, noise(11)), r),
        [(11, 6), (18, 6), (18,), (5, 3)],
    ),
}


@pytest.mark.parametrize("case", WITH_DROPOUT)
def test_gradients_under_dropout_match_finite_differences(case):
    operation, shapes = WITH_DROPOUT[case]
    inputs = normal(*shapes)
    out, *gradients = value_and_gradients(operation, inputs)
    upstream = np.random.default_rng(1).standard_normal(out.shape, np.float32)
    for index, gradient in enumerate(gradients):
        step = np.random.default_rng(7).standard_normal(gradient.shape, np.float32) * np.float32(3e-3)
        ahead, behind = (
            operation(*(x + ms.Tensor(sign * step) if i == index else x for i, x in enumerate(inputs))).asnumpy()
            for sign in (1, -1)
        )
        assert ((ahead - behind) * upstream).sum() / 2 == pytest.approx((gradient * step).sum(), rel=5e-3, abs=1e-5)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_nan_is_not_lost(precision):
    kernels, (x, w, b) = select_kernels("cpu", precision), normal((11, 6), (18, 6), (18,))
    x.asnumpy()[5, 2] = np.nan
    assert np.isnan(kernels.attention(x, w, b, OFFSETS, 2, OFF).asnumpy()[4:]).all()
    assert np.isnan(kernels.log_softmax(kernels.gelu(x, "gelu")).asnumpy()[5]).all()


@pytest.mark.parametrize("tiles", [1, 32, 128])
def test_tiles_cover_a_product_even_if_some_are_empty(tiles):
    a, b = (x.asnumpy() for x in normal((19, 33), (5, 33)))
    c = np.full((19, 5), np.nan, np.float32)
    assert not any(onednn._multiply_tile(a, b, c, False, True, tile, tiles) for tile in range(tiles))
    assert_allclose(c, a @ b.T, atol=1e-5)


@pytest.mark.parametrize("threads", [1, 3, 6, 32])
@pytest.mark.parametrize("rows, depth, columns", [(19, 33, 5), (3, 1031, 211), (401, 517, 3), (130, 67, 140)])
def test_products_are_right_however_many_threads_share_them(threads, rows, depth, columns):
    x, weight, d_out = (t.asnumpy() for t in normal((rows, depth), (columns, depth), (rows, columns)))
    got = onednn.matmul(x, weight, False, True, threads), *onednn.matmul_backward(d_out, x, weight, threads)
    for ours, theirs in zip(got, (x @ weight.T, d_out @ weight, d_out.T @ x), strict=True):
        assert distance(ours, theirs) < 5e-6


@needs_bf16
@pytest.mark.parametrize("rows", [1, 9, 64, 65])
@pytest.mark.parametrize("shape", [(64, 7), (384, 130), (100, 64)])
def test_frozen_weights_give_the_same_products(rows, shape):
    x, weight, bias = normal((rows, shape[1]), shape, shape[:1])
    kernels = select_kernels("cpu", "bf16")
    want = kernels.linear(x, weight, bias).asnumpy()
    kernels.hold([weight])
    kernels.freeze()
    for _ in range(2):
        assert_allclose(kernels.linear(x, weight, bias).asnumpy(), want, atol=2e-5)


def test_selection(monkeypatch):
    assert (select_kernels(device="Ascend").precision, select_kernels(device="GPU").static_shapes) == ("fp16", True)
    monkeypatch.setattr(onednn, "has_bf16", lambda: False)
    assert (select_kernels().precision, select_kernels().static_shapes) == ("fp32", False)
    with pytest.raises(UserError, match="AVX-512 bf16"):
        select_kernels(precision="bf16")
    monkeypatch.setattr(onednn, "AVAILABLE", False)
    assert select_kernels().static_shapes
    with pytest.raises(UserError, match="oneDNN"):
        select_kernels("cpu")


AFTER_OTHER_WORK = """
import os, time
import mindspore as ms
from src.config import Settings
from src.kernels.cpu.autodiff import record, view
from src.training.devices import open_device

def same(x):
    return record(lambda: (view(x).copy(), lambda d: (d.copy(),)), [x])

a, b = (ms.Parameter(ms.Tensor([[1.0] * 4] * 4), name) for name in "ab")
gradients = ms.value_and_grad(lambda: same(same(a) + same(b)).sum(), None, [a, b])
for _ in range(3):
    gradients()[1][0].asnumpy()
open_device(Settings("ner", device_target="CPU"))
for thread in map(int, os.listdir("/proc/self/task")):  # MindSpore's queues now move only while this thread waits
    os.sched_setaffinity(thread, [min(os.sched_getaffinity(0))])
    if thread != os.getpid():
        os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))
time.sleep(0.3)
print(sum(gradient.asnumpy().mean() for gradient in gradients()[1]))
"""


def test_the_first_gradient_is_whole_in_a_program_that_has_used_mindspore():
    done = subprocess.run([sys.executable, "-c", AFTER_OTHER_WORK], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.split() == ["2.0"], done.stderr
