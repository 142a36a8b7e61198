"""A two-way LSTM over each example's real tokens."""

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops
from mindspore.common.initializer import Normal, initializer

from .bert_model import constant_weight
from .config import BertConfig
from .kernels import Kernels


class TwoWayLSTM(nn.Cell):
    """Every weight's first axis is the direction. Gates are in the order input, forget, cell, output."""

    def __init__(self, config: BertConfig, kernels: Kernels) -> None:
        super().__init__()
        self.kernels, self.width = kernels, config.hidden_size // 2
        self.direction = Tensor([[[0]], [[1]]], ms.int32)
        self.weight_ih, self.weight_hh = (
            Parameter(initializer(Normal(config.initializer_range), (2, 4 * self.width, inputs)))
            for inputs in (config.hidden_size, self.width)
        )
        self.bias_ih = constant_weight("zeros", 2, 4 * self.width)
        self.bias_hh = constant_weight("zeros", 2, 4 * self.width)

    def construct(self, x: Tensor, order: Tensor, spots: Tensor) -> Tensor:
        """[tokens, hidden] -> [picks, hidden].

        order [2, examples, steps]: the token that each direction reads at each step.
        spots [2, picks]: where each pick comes in a direction's order, counting through all examples.
        """
        bias = (self.bias_ih + self.bias_hh).reshape(-1)
        both = self.kernels.linear(x, self.weight_ih.reshape(-1, x.shape[1]), bias).reshape(-1, 4 * self.width)
        states = self.kernels.lstm(self.kernels.gather(both, 2 * order + self.direction), self.weight_hh)
        flat = states.reshape(2, -1, self.width)  # [2, examples * steps, width]
        return self.kernels.join(self.kernels.gather(flat[0], spots[0]), self.kernels.gather(flat[1], spots[1]))


def padded_order(input_mask: Tensor) -> tuple[Tensor, Tensor]:
    """`order` and `spots` for every position of padded rows. Padding comes last in both directions."""
    rows, length = input_mask.shape
    steps = ops.arange(length, dtype=ms.int32).reshape(1, -1)
    starts = ops.arange(rows, dtype=ms.int32).reshape(-1, 1) * length
    backwards = ops.maximum(input_mask.astype(ms.float32).sum(1, keepdims=True).astype(ms.int32) - 1 - steps, 0)
    order = ops.stack((starts + steps, starts + backwards))
    return order, order.reshape(2, -1)


def packed_order(
    packing: tuple[np.ndarray, ...], pick_grid: np.ndarray, lengths: np.ndarray, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """`order` and `spots` for the picks of a `dataset.Batch`."""
    (_, _, firsts, picks), owners = packing, np.nonzero(pick_grid >= 0)[0]
    owners = np.pad(owners, (0, len(picks) - len(owners)))  # [picks]
    forwards = np.minimum(np.arange(steps), lengths[:, None] - 1)
    order = firsts[:, None] + np.stack([forwards, lengths[:, None] - 1 - forwards])
    positions = np.clip(picks - firsts[owners], 0, lengths[owners] - 1)
    spots = owners * steps + np.stack([positions, lengths[owners] - 1 - positions])
    return order.astype(np.int32), spots.astype(np.int32)
