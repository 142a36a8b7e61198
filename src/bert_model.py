"""The BERT encoder (Devlin et al., 2019).

Every cell takes padded rows, [batch, length, ...], or one flat run of packed examples, [tokens, ...].
The arithmetic is done by `kernels`; the default ones are plain MindSpore in float32.
"""

import mindspore as ms
from mindspore import Parameter, Tensor, nn, ops
from mindspore.common.initializer import Normal, initializer

from .config import RELATIVE_DISTANCE, BertConfig
from .kernels import Kernels

# What packed examples need beside their ids: (position_ids [tokens], dropout noise [tokens],
# firsts [examples], picks [picks]). The last two are the tokens that the pooler and the head will read.
# A head may append more of its own, which it does not pass on to BertModel.
Packing = tuple[Tensor, ...]

PLAIN = Kernels()


def random_weight(config: BertConfig, rows: int, columns: int) -> Parameter:
    return Parameter(initializer(Normal(config.initializer_range), (rows, columns)))


def constant_weight(value: str, *shape: int) -> Parameter:
    return Parameter(initializer(value, shape))


class Linear(nn.Cell):
    def __init__(self, config: BertConfig, inputs: int, outputs: int, kernels: Kernels) -> None:
        super().__init__()
        self.kernels = kernels
        self.weight = random_weight(config, outputs, inputs)
        self.bias = constant_weight("zeros", outputs)

    def construct(self, x: Tensor) -> Tensor:
        return self.kernels.linear(x, self.weight, self.bias)


class Dropout(nn.Cell):
    """`site` numbers the place in the model, so that no two places share a mask."""

    def __init__(self, rate: float, site: int, kernels: Kernels) -> None:
        super().__init__()
        self.rate, self.site, self.kernels = rate, site, kernels

    def draw(self, noise: Tensor | None) -> tuple[float, int, Tensor | None]:
        return self.rate if self.training else 0.0, self.site, noise

    def construct(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        return self.kernels.dropout(x, self.draw(noise))


class AddNorm(nn.Cell):
    """LayerNorm(dropout(x) + residual). Without a `site`, there is no dropout."""

    def __init__(self, config: BertConfig, kernels: Kernels, site: int = 0) -> None:
        super().__init__()
        self.kernels, self.eps = kernels, config.layer_norm_eps
        self.dropout = Dropout(config.hidden_dropout_prob if site else 0.0, site, kernels)
        self.gamma = constant_weight("ones", config.hidden_size)
        self.beta = constant_weight("zeros", config.hidden_size)

    def construct(self, x: Tensor, residual: Tensor | None = None, noise: Tensor | None = None) -> Tensor:
        return self.kernels.add_norm(x, residual, self.gamma, self.beta, self.eps, self.dropout.draw(noise))


class EmbeddingLookup(nn.Cell):
    """Ids to vectors. It also returns its table, which the masked-LM head shares."""

    def __init__(self, config: BertConfig, kernels: Kernels = PLAIN) -> None:
        super().__init__()
        self.kernels = kernels
        self.embedding_table = random_weight(config, config.vocab_size, config.hidden_size)

    def construct(self, input_ids: Tensor) -> tuple[Tensor, Tensor]:
        return self.kernels.gather(self.embedding_table, input_ids), self.embedding_table


class EmbeddingPostprocessor(nn.Cell):
    """Adds segment and position vectors to the word vectors."""

    def __init__(self, config: BertConfig, kernels: Kernels = PLAIN) -> None:
        super().__init__()
        self.kernels = kernels
        self.token_type_table = random_weight(config, config.type_vocab_size, config.hidden_size)
        self.absolute = not config.use_relative_positions
        if self.absolute:
            self.position_table = random_weight(config, config.max_position_embeddings, config.hidden_size)
        self.norm = AddNorm(config, kernels)
        self.dropout = Dropout(config.hidden_dropout_prob, 0, kernels)

    def construct(
        self,
        token_type_ids: Tensor,
        word_embeddings: Tensor,
        position_ids: Tensor | None = None,
        noise: Tensor | None = None,
    ) -> Tensor:
        added = self.kernels.gather(self.token_type_table, token_type_ids)
        if self.absolute:
            if position_ids is None:
                position_ids = ops.arange(token_type_ids.shape[1], dtype=ms.int32)
            added = added + self.kernels.gather(self.position_table, position_ids)
        return self.dropout(self.norm(word_embeddings, added), noise)


class CreateAttentionMaskFromInputMask(nn.Cell):
    """Which token sees which, from one of three forms.

    [batch, length], 1 on real tokens, gives [batch, 1, length]: all tokens see the real ones.
    [batch, length, length] says it query by query.
    [examples + 1] offsets stay as they are: a token sees its own example (fast CPU kernels only).
    """

    def __init__(self, config: BertConfig | None = None) -> None:  # the zoo's signature
        super().__init__()

    def construct(self, input_mask: Tensor) -> Tensor:
        if input_mask.ndim == 1:
            return input_mask
        return input_mask.astype(ms.float32).reshape(input_mask.shape[0], -1, input_mask.shape[-1])


class SelfAttention(nn.Cell):
    """softmax(Q K^T / sqrt(width)) V for each head. One product gives Q, K and V."""

    def __init__(self, config: BertConfig, kernels: Kernels, site: int) -> None:
        super().__init__()
        self.kernels, self.heads = kernels, config.num_attention_heads
        self.qkv = Linear(config, config.hidden_size, 3 * config.hidden_size, kernels)
        self.dropout = Dropout(config.attention_probs_dropout_prob, site, kernels)
        self.relative = config.use_relative_positions
        if self.relative:
            self.relative_table = random_weight(config, 2 * RELATIVE_DISTANCE + 1, config.hidden_size // self.heads)

    def construct(self, x: Tensor, mask: Tensor, noise: Tensor | None) -> Tensor:
        dropout, relative = self.dropout.draw(noise), self.relative_table if self.relative else None
        return self.kernels.attention(x, self.qkv.weight, self.qkv.bias, mask, self.heads, dropout, relative)


class FeedForward(nn.Cell):
    """down(GELU(up(x)))."""

    def __init__(self, config: BertConfig, kernels: Kernels) -> None:
        super().__init__()
        self.kernels, self.form = kernels, config.hidden_act
        self.up = Linear(config, config.hidden_size, config.intermediate_size, kernels)
        self.down = Linear(config, config.intermediate_size, config.hidden_size, kernels)

    def construct(self, x: Tensor) -> Tensor:
        up, down = self.up, self.down
        return self.kernels.feed_forward(x, up.weight, up.bias, down.weight, down.bias, self.form)


class BertLayer(nn.Cell):
    def __init__(self, config: BertConfig, kernels: Kernels, index: int) -> None:
        super().__init__()
        self.kernels = kernels
        self.attention = SelfAttention(config, kernels, site=3 * index + 1)
        self.attention_output = Linear(config, config.hidden_size, config.hidden_size, kernels)
        self.attention_norm = AddNorm(config, kernels, site=3 * index + 2)
        self.feed_forward = FeedForward(config, kernels)
        self.feed_forward_norm = AddNorm(config, kernels, site=3 * index + 3)

    def construct(self, x: Tensor, mask: Tensor, noise: Tensor | None, wanted: Tensor | None) -> Tensor:
        context = self.attention(x, mask, noise)
        if wanted is not None:  # from here on, no token looks at another
            x, context = self.kernels.gather(x, wanted), self.kernels.gather(context, wanted)
            noise = self.kernels.gather(noise, wanted)
        x = self.attention_norm(self.attention_output(context), x, noise)
        return self.feed_forward_norm(self.feed_forward(x), x, noise)


class BertTransformer(nn.Cell):
    """The stack of layers. It returns a tuple: the last layer's output, or every layer's."""

    def __init__(self, config: BertConfig, kernels: Kernels = PLAIN, return_all_encoders: bool = False) -> None:
        super().__init__()
        self.kernels, self.return_all_encoders = kernels, return_all_encoders
        self.layers = nn.CellList([BertLayer(config, kernels, i) for i in range(config.num_hidden_layers)])

    def construct(
        self,
        input_tensor: Tensor,
        attention_mask: Tensor,
        noise: Tensor | None = None,
        wanted: Tensor | None = None,  # the last layer computes only these tokens
    ) -> tuple[Tensor, ...]:
        x, last = input_tensor, len(self.layers) - 1
        earlier: tuple[Tensor, ...] = ()
        for index in range(last):
            x = self.kernels.layer(self.layers[index], x, attention_mask, noise, None)
            if self.return_all_encoders:
                earlier += (x,)
        return earlier + (self.kernels.layer(self.layers[last], x, attention_mask, noise, wanted),)  # noqa: RUF005 (for jit)


class BertModel(nn.Cell):
    """Returns (sequence, pooled, word table).

    For padded rows, sequence is [batch, length, hidden]; with a `packing`, it is [picks, hidden].
    pooled is [examples, hidden], or None in a model built without a pooler.
    """

    def __init__(
        self, config: BertConfig, is_training: bool = False, *, kernels: Kernels = PLAIN, pooler: bool = True
    ) -> None:
        super().__init__()
        self.kernels = kernels
        self.words = EmbeddingLookup(config, kernels)
        self.embeddings = EmbeddingPostprocessor(config, kernels)
        self.attention_mask = CreateAttentionMaskFromInputMask()
        self.encoder = BertTransformer(config, kernels)
        self.pooler = Linear(config, config.hidden_size, config.hidden_size, kernels) if pooler else None
        self.set_train(is_training)

    def construct(
        self, input_ids: Tensor, token_type_ids: Tensor, input_mask: Tensor, packing: Packing | None = None
    ) -> tuple[Tensor, Tensor | None, Tensor]:
        words, table = self.words(input_ids)
        mask = self.attention_mask(input_mask)
        if packing is None:
            sequence = self.encoder(self.embeddings(token_type_ids, words), mask)[-1]
            first = sequence[:, 0]
        else:
            position_ids, noise, firsts, picks = packing
            x = self.embeddings(token_type_ids, words, position_ids, noise)
            x = self.encoder(x, mask, noise, self.kernels.join(firsts, picks))[-1]
            first, sequence = x[: firsts.shape[0]], x[firsts.shape[0] :]
        return sequence, None if self.pooler is None else ops.tanh(self.pooler(first)), table
