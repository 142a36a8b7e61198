"""`transformers` on our examples, for the benchmarks and the tests."""

from functools import partial

import numpy as np
import torch
import transformers

IGNORED = -100


def load(architecture, path, **config):
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return getattr(transformers, architecture).from_pretrained(path, attn_implementation="sdpa", **config).train()


def twin(run, folder):
    """The model of a run that has not trained yet, with the same new head, saved in `folder`."""
    from src.checkpoint.folder import save_model
    from src.training.engine import arrays_of

    task = run.task
    save_model(folder, arrays_of(run.engine.weights), run.begun.network.config, task.tokenizer, task.description())
    return load(run.task.architecture, folder)


class _LSTM(torch.nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


def with_lstm(tagger):
    width = tagger.config.hidden_size
    tagger.dropout = torch.nn.Sequential(_LSTM(width, width // 2, batch_first=True, bidirectional=True), tagger.dropout)
    return tagger


@torch.inference_mode()
def infer(model, examples):
    """Runs batches of 32, sorted by length."""
    examples = sorted(examples, key=lambda example: len(example.ids))
    for start in range(0, len(examples), 32):
        batch = inputs(type(model).__name__, examples[start : start + 32])
        model(**{name: batch[name] for name in ("input_ids", "token_type_ids", "attention_mask")})


def inputs(architecture, examples):
    """A batch padded to its longest example, with the labels that the architecture takes."""
    shape = len(examples), max(len(example.ids) for example in examples)
    ids, types, mask = np.zeros((3, *shape), np.int64)
    tags = np.full(shape, IGNORED)
    for row, example in enumerate(examples):
        length = len(example.ids)
        ids[row, :length], types[row, :length], mask[row, :length] = example.ids, example.types, 1
        tags[row, example.picks[: len(example.pick_labels)]] = example.pick_labels
    labels = np.stack([example.label for example in examples])
    labels = labels.astype(np.int64) if labels.dtype.kind == "i" else labels
    batch = {"input_ids": ids, "token_type_ids": types, "attention_mask": mask}
    if architecture == "BertForQuestionAnswering":
        spans = np.array([example.picks[example.label] for example in examples], np.int64)
        batch |= {"start_positions": spans[:, 0], "end_positions": spans[:, 1]}
    elif architecture == "BertForSequenceClassification":
        batch["labels"] = labels
    else:
        batch["labels"] = tags
    if architecture == "BertForPreTraining":
        batch["next_sentence_label"] = np.where(labels < 0, IGNORED, labels)
    return {name: torch.from_numpy(array) for name, array in batch.items()}


class Trainer:
    """What `transformers.Trainer` does in a step, without its bookkeeping."""

    def __init__(self, model, bf16, weight_decay=0.01, momentum=False):
        self.model, self.bf16 = model, bf16
        groups = [
            {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": weight_decay},
            {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
        ]
        rule = partial(torch.optim.SGD, momentum=0.9) if momentum else torch.optim.AdamW
        self.optimizer = rule(groups, fused=True)

    def gradients(self, examples):
        self.optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=self.bf16):
            loss = self.model(**inputs(type(self.model).__name__, examples)).loss
        loss.backward()
        return loss.item()

    def update(self, examples, rate):
        loss = self.gradients(examples)
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()
        return loss
