"""BERT with a head for each fine-tuning task. Inputs are padded rows or, with a `packing`, packed examples."""

import mindspore as ms
from mindspore import Tensor, nn, ops

from .bert_model import PLAIN, BertModel, Dropout, Linear, Packing
from .config import HIDDEN_SCORE, BertConfig
from .crf import CRF
from .kernels import Kernels
from .lstm import TwoWayLSTM, padded_order


class _Head(nn.Cell):
    """Dropout and a linear layer on [tokens, hidden]."""

    def __init__(self, config: BertConfig, outputs: int, kernels: Kernels) -> None:
        super().__init__()
        self.kernels = kernels
        self.dropout = Dropout(config.hidden_dropout_prob, 3 * config.num_hidden_layers + 1, kernels)
        self.dense = Linear(config, config.hidden_size, outputs, kernels)

    def construct(self, x: Tensor, packing: Packing | None, pooled: bool) -> Tensor:
        if packing is None:
            return self.dense(self.dropout(x))
        _, noise, firsts, picks = packing[:4]
        noise = self.kernels.gather(noise, firsts if pooled else picks)
        return self.dense(self.dropout(x, noise))


class BertCLSModel(nn.Cell):
    """Log-probabilities [examples, labels] or, for several labels a row and for regression, raw scores."""

    def __init__(
        self,
        config: BertConfig,
        is_training: bool = False,
        num_labels: int = 2,
        *,
        exclusive: bool = True,
        kernels: Kernels = PLAIN,
    ) -> None:
        super().__init__()
        self.kernels, self.exclusive = kernels, exclusive
        self.bert = BertModel(config, kernels=kernels)
        self.classifier = _Head(config, num_labels, kernels)
        self.set_train(is_training)

    def construct(
        self, input_ids: Tensor, input_mask: Tensor, token_type_id: Tensor, packing: Packing | None = None
    ) -> Tensor:
        _, pooled, _ = self.bert(input_ids, token_type_id, input_mask, packing)
        logits = self.classifier(pooled, packing, True)
        return self.kernels.log_softmax(logits) if self.exclusive else logits


class BertNERModel(nn.Cell):
    """Log-probabilities [tokens, tags] or, with a CRF, its emissions: [batch, length, tags] for padded rows."""

    def __init__(
        self,
        config: BertConfig,
        is_training: bool = False,
        num_labels: int = 11,
        use_crf: bool = False,
        with_lstm: bool = False,
        *,
        kernels: Kernels = PLAIN,
    ) -> None:
        super().__init__()
        self.kernels = kernels
        self.bert = BertModel(config, kernels=kernels, pooler=False)
        self.classifier = _Head(config, num_labels, kernels)
        self.lstm = TwoWayLSTM(config, kernels) if with_lstm else None
        self.crf = CRF(num_labels, kernels) if use_crf else None
        self.set_train(is_training)

    def construct(
        self, input_ids: Tensor, input_mask: Tensor, token_type_id: Tensor, packing: Packing | None = None
    ) -> Tensor:
        if self.lstm is None:
            sequence = self.bert(input_ids, token_type_id, input_mask, packing)[0]
        elif packing is None:
            tokens = self.bert(input_ids, token_type_id, input_mask)[0]
            order, spots = padded_order(input_mask)
            sequence = self.lstm(tokens.reshape(-1, tokens.shape[2]), order, spots).reshape(tokens.shape)
        else:  # the LSTM reads every token, and the packing ends with their numbers, `order` and `spots`
            position_ids, noise, firsts, _, tokens, order, spots = packing
            everything = (position_ids, noise, firsts, tokens)
            sequence = self.lstm(self.bert(input_ids, token_type_id, input_mask, everything)[0], order, spots)
        logits = self.classifier(sequence, packing, False)
        if self.crf is None:
            return self.kernels.log_softmax(logits.reshape(-1, logits.shape[-1]))
        return logits


class BertSquadModel(nn.Cell):
    """Where an answer starts and ends: log-probabilities over each padded row's real tokens,
    [batch, length, 2], or the logits of packed picks, [picks, 2]."""

    def __init__(self, config: BertConfig, is_training: bool = False, *, kernels: Kernels = PLAIN) -> None:
        super().__init__()
        self.bert = BertModel(config, kernels=kernels, pooler=False)
        self.span = Linear(config, config.hidden_size, 2, kernels)
        self.set_train(is_training)

    def construct(
        self, input_ids: Tensor, input_mask: Tensor, token_type_id: Tensor, packing: Packing | None = None
    ) -> Tensor:
        sequence, _, _ = self.bert(input_ids, token_type_id, input_mask, packing)
        logits = self.span(sequence)
        if packing is None:
            padding = 1.0 - ops.expand_dims(input_mask.astype(ms.float32), 2)
            return ops.log_softmax(logits + padding * HIDDEN_SCORE, 1)
        return logits


class BertVectors(nn.Cell):
    """The encoder's own output: a vector a token or, if `pooled`, the pooler's."""

    def __init__(self, config: BertConfig, pooled: bool = False, kernels: Kernels = PLAIN) -> None:
        super().__init__()
        self.pooled = pooled
        self.bert = BertModel(config, kernels=kernels, pooler=pooled)

    def construct(
        self, input_ids: Tensor, input_mask: Tensor, token_type_id: Tensor, packing: Packing | None = None
    ) -> Tensor:
        return self.bert(input_ids, token_type_id, input_mask, packing)[1 if self.pooled else 0]
