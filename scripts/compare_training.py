"""Trains here and in `transformers`, from the same weights on the same batches, and scores both models.

    python scripts/compare_training.py TASK --train_file F --eval_file F --output_dir DIR [flags of that task]

If the peer scores clearly better, the fault is here and not in the settings. DIR/losses.json gets both curves.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

from tqdm import trange

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from scripts import peer
from scripts.cases import logged
from src.cli import parse
from src.tasks.dispatch import run
from src.tasks.run import Run
from src.tasks.start import start
from src.training.run_folder import RunFolder


def main():
    settings = parse(sys.argv[1:])
    unmatched = settings.use_crf or settings.with_lstm or settings.max_grad_norm != 1 or settings.keeps_best
    if unmatched or settings.optimizer != "AdamWeightDecay" or not settings.eval_file:
        sys.exit(
            "Give --eval_file. The peer follows only AdamWeightDecay, clipped at 1, with no CRF, LSTM or best epoch."
        )
    out = Path(settings.output_dir or "output/compare")
    ours, our_metrics = run(replace(settings, output_dir=str(out / "mindbert")))
    lines = logged(ours)

    fresh = Run(start(settings), RunFolder(str(out), {}))
    model, updates = peer.twin(fresh, out / "transformers"), fresh.trainer().updates
    trainer = peer.Trainer(model, fresh.engine.kernels.precision == "bf16", settings.weight_decay)
    losses = [trainer.update(updates.draw(step)[0], lines[step]["learning_rate"]) for step in trange(len(lines))]
    model.save_pretrained(out / "transformers")
    (out / "losses.json").write_text(json.dumps({"mindbert": [line["loss"] for line in lines], "transformers": losses}))

    scoring = {"model": str(out / "transformers"), "train_file": "", "output_dir": str(out / "transformers-scores")}
    their_metrics = run(replace(settings, **scoring, vocab_file_path="", network=""))[1]
    print("| Score | mindbert | transformers |\n|---|---|---|")
    for name in sorted(their_metrics.keys() - {"eval_seconds"}):
        print(f"| {name} | {our_metrics[name]:.3f} | {their_metrics[name]:.3f} |")


if __name__ == "__main__":
    main()
