"""Trains and scores the rows of docs/results.md, and prints their table.

    python scripts/reproduce_scores.py DATA_FOLDER [ROW ...]

All rows take about four hours on two cores. Finished runs are skipped and unfinished ones resume.
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from scripts.cases import CHINESE, ENGLISH, LARGE, logged, parser, print_row


class Row(NamedTuple):
    task: str
    model: str
    train_file: str
    eval_file: str
    scores: str
    seeds: tuple[int, ...] = (42,)
    flags: str = ""


def glue(name, scores, model=ENGLISH, seeds=(42, 43, 44), flags=""):
    return Row("classifier", model, f"glue/{name}/train.tsv", f"glue/{name}/dev.tsv", scores, seeds, flags)


ROWS = {
    "CLUENER": Row("ner", CHINESE, "cluener/train.json", "cluener/dev.json", "f1"),
    "CLUENER-CRF": Row("ner", CHINESE, "cluener/train.json", "cluener/dev.json", "f1", flags="--use_crf"),
    "CoLA": glue("CoLA", "mcc"),
    "MRPC": glue("MRPC", "f1"),
    "STS-B": glue("STS-B", "spearman"),
    "RTE": glue("RTE", "accuracy"),
    "RTE-Large": glue("RTE", "accuracy", LARGE, (42,)),
    "RTE-Large-longer": glue("RTE", "accuracy", LARGE, (42,), "--epoch_num 5 --seq_length 256"),
    "SST-2": glue("SST-2", "accuracy", seeds=(42,)),
    "SQuAD-published": Row(
        "squad", f"{LARGE}-whole-word-masking-finetuned-squad", "", "squad1/dev-v1.1.json", "exact_match f1"
    ),
    "SQuAD-subset": Row(
        "squad", ENGLISH, "squad1/train-subset.json", "squad1/dev-v1.1.json", "exact_match f1", flags="--epoch_num 1"
    ),
}


def run(row, seed, data, output_dir):
    files = [f"--{flag}={data / name}" for flag in ("train_file", "eval_file") if (name := getattr(row, flag))]
    flags = [f"--model={row.model}", *files, f"--seed={seed}", f"--output_dir={output_dir}", *row.flags.split()]
    subprocess.run([sys.executable, ROOT / f"run_{row.task}.py", *flags], check=True, stdout=sys.stderr)
    return json.loads((output_dir / "metrics.json").read_text())


def training_minutes(output_dir):
    """At the run's median speed, so that a pause or a busy moment does not count."""
    if not (lines := logged(output_dir)):
        return 0
    speed = statistics.median(line["tokens"] / line["seconds"] for line in lines)
    return sum(line["tokens"] for line in lines) / speed / 60


def main():
    arguments = parser(__doc__, ROWS)
    arguments.add_argument("--output_dir", type=Path, default=Path("output/scores"))
    options = arguments.parse_args()
    print_row("Row", "Flags", "Score", "Median", "Each seed", "Training minutes a run", header=True)
    for name in options.cases or ROWS:
        row = ROWS[name]
        folders = [options.output_dir / f"{name}-{seed}" for seed in row.seeds]
        runs = [run(row, seed, options.data, folder) for seed, folder in zip(row.seeds, folders)]
        minutes = statistics.median(map(training_minutes, folders))
        for score in row.scores.split():
            values = [metrics[score] for metrics in runs]
            each = ", ".join(f"{value:.2f}" for value in values)
            print_row(name, row.flags, score, f"{statistics.median(values):.2f}", each, f"{minutes:.0f}")


if __name__ == "__main__":
    main()
