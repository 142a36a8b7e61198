"""What several test modules share."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from src.cli import main, parse
from src.data.samples import sample_path
from src.kernels import select_kernels
from src.kernels.cpu import onednn
from src.tasks.run import Run
from src.tasks.start import start
from src.training.run_folder import RunFolder

ROOT = Path(__file__).resolve().parents[1]
VOCAB = ROOT / "src" / "data" / "samples" / "vocab_en.txt"
needs_bf16 = pytest.mark.skipif(not onednn.has_bf16(), reason="this CPU has no bf16")
PRECISIONS = ["fp32", pytest.param("bf16", marks=needs_bf16)]
FAST, PLAIN = select_kernels("cpu", "fp32"), select_kernels("mindspore", "fp32")


def write_small_bert(folder):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 3, "intermediate_size": 100}
    config = transformers.BertConfig(vocab_size=len(VOCAB.read_text().splitlines()), **sizes)
    model = transformers.BertForPreTraining(config)
    with torch.no_grad():  # so that no bias is 0 and no gain is 1
        for weight in model.parameters():
            weight += 0.05 * torch.randn_like(weight)
    model.save_pretrained(folder)
    shutil.copy(VOCAB, folder / "vocab.txt")
    return folder


def sample(task, split="train", language="en"):
    return sample_path(task, language, split)


def arguments(task, **flags):
    return [task, *(f"--{name}={value}" for name, value in flags.items())]


def command(task, output_dir, **flags):
    """Runs a command that must succeed, and returns its metrics."""
    assert main(arguments(task, output_dir=output_dir, **flags)) == 0
    return json.loads((output_dir / "metrics.json").read_text())


def refusal(capsys, task, output_dir, **flags):
    """Runs a command that must be refused, and returns its message."""
    assert main(arguments(task, output_dir=output_dir, **flags)) == 2
    return capsys.readouterr().err.rpartition("error: ")[2]


def begin(task, output_dir, **flags):
    """A run with its weights loaded, before any update."""
    begun = start(parse(arguments(task, **flags)))
    return Run(begun, RunFolder(str(output_dir), {}))


def first_gradients(trainer):
    """The first update's loss, and its gradients by weight."""
    batches = trainer.updates.get(0)[0]
    loss, gradients, _ = trainer.engine.gradients([trainer.loss_inputs(batch) for batch in batches])
    return loss, {name: gradient.asnumpy() for name, gradient in zip(trainer.engine.weights, gradients)}


def json_lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line]


def losses(output_dir):
    return [line["loss"] for line in json_lines(output_dir / "log.jsonl")]


def distance(got, want):
    """The size of the difference, as a share of the reference's size."""
    return np.linalg.norm(np.ravel(got) - np.ravel(want)) / np.linalg.norm(np.ravel(want))
