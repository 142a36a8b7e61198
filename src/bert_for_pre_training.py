"""The masked-LM and next-sentence heads, and their loss."""

import mindspore as ms
from mindspore import Tensor, nn, ops

from .bert_model import PLAIN, AddNorm, BertModel, Linear, Packing, constant_weight
from .config import BertConfig
from .kernels import Kernels


class GetMaskedLMOutput(nn.Cell):
    """Log-probabilities over the vocabulary, [masked tokens, vocabulary], through the word table."""

    def __init__(self, config: BertConfig, kernels: Kernels = PLAIN) -> None:
        super().__init__()
        self.kernels, self.form = kernels, config.hidden_act
        self.dense = Linear(config, config.hidden_size, config.hidden_size, kernels)
        self.norm = AddNorm(config, kernels)
        self.output_bias = constant_weight("zeros", config.vocab_size)

    def construct(self, input_tensor: Tensor, output_weights: Tensor, positions: Tensor | None = None) -> Tensor:
        x = input_tensor.reshape(-1, input_tensor.shape[-1])
        if positions is not None:  # [batch, masked], within each padded row
            row_starts = ops.arange(positions.shape[0], dtype=ms.int32) * input_tensor.shape[1]
            x = self.kernels.gather(x, (positions + row_starts.reshape(-1, 1)).reshape(-1))
        x = self.norm(self.kernels.gelu(self.dense(x), self.form))
        return self.kernels.log_softmax(self.kernels.linear(x, output_weights, self.output_bias))


class GetNextSentenceOutput(nn.Cell):
    """Log-probabilities [examples, 2]: the second text follows the first (0) or is a random one (1)."""

    def __init__(self, config: BertConfig, kernels: Kernels = PLAIN) -> None:
        super().__init__()
        self.kernels = kernels
        self.dense = Linear(config, config.hidden_size, 2, kernels)

    def construct(self, input_tensor: Tensor) -> Tensor:
        return self.kernels.log_softmax(self.dense(input_tensor))


class BertPreTraining(nn.Cell):
    """Both heads' log-probabilities. With a `packing`, its picks are the masked positions."""

    def __init__(self, config: BertConfig, is_training: bool = False, *, kernels: Kernels = PLAIN) -> None:
        super().__init__()
        self.bert = BertModel(config, kernels=kernels)
        self.masked_lm = GetMaskedLMOutput(config, kernels)
        self.next_sentence = GetNextSentenceOutput(config, kernels)
        self.set_train(is_training)

    def construct(
        self,
        input_ids: Tensor,
        input_mask: Tensor,
        token_type_id: Tensor,
        masked_lm_positions: Tensor | None,
        packing: Packing | None = None,
    ) -> tuple[Tensor, Tensor]:
        sequence, pooled, table = self.bert(input_ids, token_type_id, input_mask, packing)
        positions = masked_lm_positions if packing is None else None
        return self.masked_lm(sequence, table, positions), self.next_sentence(pooled)


class BertMaskedLM(nn.Cell):
    """The masked-LM head alone, on packed examples: many published models have no other."""

    def __init__(self, config: BertConfig, kernels: Kernels = PLAIN) -> None:
        super().__init__()
        self.bert = BertModel(config, kernels=kernels, pooler=False)
        self.masked_lm = GetMaskedLMOutput(config, kernels)

    def construct(self, input_ids: Tensor, input_mask: Tensor, token_type_id: Tensor, packing: Packing) -> Tensor:
        sequence, _, table = self.bert(input_ids, token_type_id, input_mask, packing)
        return self.masked_lm(sequence, table)


class BertPretrainingLoss(nn.Cell):
    """The mean loss of a masked token plus the mean loss of a pair. Negative labels count for nothing.

    When the batch is only part of an update, `shares` is 1 / the update's [masked tokens, pairs].
    """

    def __init__(self, config: BertConfig | None = None, kernels: Kernels = PLAIN) -> None:
        super().__init__()
        self.kernels = kernels

    def construct(
        self,
        prediction_scores: Tensor,
        seq_relationship_score: Tensor,
        masked_lm_ids: Tensor,
        masked_lm_weights: Tensor,
        next_sentence_labels: Tensor,
        shares: Tensor | None = None,
    ) -> Tensor:
        weights = masked_lm_weights.astype(ms.float32).reshape(-1)
        words = self.kernels.total(self.kernels.label_loss(prediction_scores, masked_lm_ids.reshape(-1)), weights)
        pairs = self.kernels.label_loss(seq_relationship_score, next_sentence_labels.reshape(-1))
        if shares is None:
            return words / ops.maximum(weights.sum(), 1e-5) + pairs.mean()
        return words * shares[0] + self.kernels.total(pairs, shares[1])


class BertNetworkWithLoss(nn.Cell):
    def __init__(self, config: BertConfig, is_training: bool = False, *, kernels: Kernels = PLAIN) -> None:
        super().__init__()
        self.model = BertPreTraining(config, kernels=kernels)
        self.loss = BertPretrainingLoss(config, kernels)
        self.set_train(is_training)

    def construct(
        self,
        input_ids: Tensor,
        input_mask: Tensor,
        token_type_id: Tensor,
        next_sentence_labels: Tensor,
        masked_lm_positions: Tensor | None,
        masked_lm_ids: Tensor,
        masked_lm_weights: Tensor,
        packing: Packing | None = None,
        shares: Tensor | None = None,
    ) -> Tensor:
        words, pairs = self.model(input_ids, input_mask, token_type_id, masked_lm_positions, packing)
        return self.loss(words, pairs, masked_lm_ids, masked_lm_weights, next_sentence_labels, shares)
