"""Published bert-base-uncased beside `transformers`: every gradient, and the losses of 20 pretraining updates.

    python scripts/check_gradients.py

The tests do the same for every task, on a small model.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from src.training.optimizers import learning_rate
from tests.support import distance
from tests.test_against_transformers import WITHOUT_GRADIENT, our_gradients, pair, their_gradients

FLAGS = {"seq_length": 32, "train_batch_size": 4, "learning_rate": 3e-5}
SIDES = {  # the first is the reference
    "transformers fp32": ("cpu", "fp32"),
    "fast kernels, fp32": ("cpu", "fp32"),
    "plain kernels, fp32": ("mindspore", "fp32"),
    "fast kernels, bf16": ("cpu", "bf16"),
    "transformers bf16": ("cpu", "bf16"),
}


def measure(name, kernels, precision):
    with tempfile.TemporaryDirectory() as folder:
        flags = FLAGS | {"kernels": kernels, "precision": precision}
        ours, theirs = pair("pretrain", "google-bert/bert-base-uncased", Path(folder), precision == "bf16", **flags)
        if not name.startswith("transformers"):
            return our_gradients(ours)[1], np.array([ours.update()["loss"] for _ in range(20)])
        updates = [(ours.updates.draw(step)[0], learning_rate(step, 20, ours.settings)) for step in range(20)]
        return their_gradients(theirs, updates[0][0])[1], np.array([theirs.update(*update) for update in updates])


def main():
    results = ((name, *measure(name, *side)) for name, side in SIDES.items())
    _, want, want_losses = next(results)
    print("| Against transformers fp32 | Gradient, mean | worst | Loss, mean | worst |\n|---|---|---|---|---|")
    for name, gradients, losses in results:
        off = [distance(gradients[key], want[key]) for key in want if not key.endswith(WITHOUT_GRADIENT)]
        gaps = np.abs(losses - want_losses)
        print(f"| {name} | {np.mean(off):.1e} | {max(off):.1e} | {gaps.mean():.1e} | {gaps.max():.1e} |", flush=True)


if __name__ == "__main__":
    main()
