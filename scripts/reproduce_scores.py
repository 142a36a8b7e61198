"""Trains and scores the rows of docs/results.md, and prints their table.

    python scripts/reproduce_scores.py DATA_FOLDER [ROW ...]

All rows take about four hours on two cores. Finished runs are skipped and unfinished ones resume.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
BASE, LARGE = "google-bert/bert-base-uncased", "google-bert/bert-large-uncased"
CHINESE = "google-bert/bert-base-chinese"


class Row(NamedTuple):
    task: str
    model: str
    train_file: str
    eval_file: str
    scores: str
    seeds: tuple[int, ...] = (42,)
    flags: str = ""


def glue(name, scores, model=BASE, seeds=(42, 43, 44), flags=""):
    return Row("classifier", model, f"glue/{name}/train.tsv", f"glue/{name}/dev.tsv", scores, seeds, flags)


ROWS = {
    "CLUENER": Row("ner", CHINESE, "cluener/train.json", "cluener/dev.json", "f1"),
    "CLUENER-CRF": Row("ner", CHINESE, "cluener/train.json", "cluener/dev.json", "f1", flags="--use_crf"),
    "CoLA": glue("CoLA", "mcc"),
    "MRPC": glue("MRPC", "f1"),
    "STS-B": glue("STS-B", "spearman"),
    "RTE": glue("RTE", "accuracy"),
    "RTE-Large": glue("RTE", "accuracy", LARGE, (42,)),
    "SST-2": glue("SST-2", "accuracy", seeds=(42,)),
    "SQuAD-published": Row(
        "squad", f"{LARGE}-whole-word-masking-finetuned-squad", "", "squad1/dev-v1.1.json", "exact_match f1"
    ),
    "SQuAD-subset": Row(
        "squad", BASE, "squad1/train-subset.json", "squad1/dev-v1.1.json", "exact_match f1", flags="--epoch_num 1"
    ),
}


def run(row, seed, data, output_dir):
    if not (output_dir / "metrics.json").exists():
        files = [f"--{flag}={data / name}" for flag in ("train_file", "eval_file") if (name := getattr(row, flag))]
        flags = [f"--model={row.model}", *files, f"--seed={seed}", f"--output_dir={output_dir}", *row.flags.split()]
        subprocess.run([sys.executable, ROOT / f"run_{row.task}.py", *flags], check=True, stdout=sys.stderr)
    return json.loads((output_dir / "metrics.json").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--output_dir", type=Path, default=Path("output/scores"))
    options = parser.parse_args()
    print("| Row | Flags | Score | Median | Each seed | Training minutes a run |\n|---|---|---|---|---|---|")
    for name in options.rows or ROWS:
        row = ROWS[name]
        runs = [run(row, seed, options.data, options.output_dir / f"{name}-{seed}") for seed in row.seeds]
        minutes = statistics.median(metrics.get("train_seconds", 0) / 60 for metrics in runs)
        for score in row.scores.split():
            values = [metrics[score] for metrics in runs]
            each = ", ".join(f"{value:.2f}" for value in values)
            print(f"| {name} | {row.flags} | {score} | {statistics.median(values):.2f} | {each} | {minutes:.1f} |")


if __name__ == "__main__":
    main()
