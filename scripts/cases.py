"""What the benchmarks run: real files, and one change at a time from them."""

import argparse
import json
import random
from pathlib import Path
from typing import NamedTuple

ENGLISH, CHINESE = "google-bert/bert-base-uncased", "google-bert/bert-base-chinese"
LARGE, TINY = "google-bert/bert-large-uncased", "google/bert_uncased_L-2_H-128_A-2"


class Case(NamedTuple):
    command: str
    file: str  # in the data folder, unless it is an absolute path
    flags: str = ""
    model: str = ENGLISH

    def arguments(self, data):
        return [self.command, f"--model={self.model}", f"--train_file={data / self.file}", *self.flags.split()]

    def begin(self, data, *flags, folder="unwritten"):
        """Its run, before any update. The imports are here so that the peer's process goes without MindSpore."""
        from src.cli import parse
        from src.tasks.run import Run
        from src.tasks.start import start
        from src.training.run_folder import RunFolder

        return Run(start(parse([*self.arguments(data), *flags])), RunFolder(str(folder), {}))


MRPC, WIKITEXT = Case("classifier", "glue/MRPC/train.tsv"), Case("pretrain", "wikitext2_raw/test.txt")
CLUENER, WNUT = Case("ner", "cluener/train.json", model=CHINESE), Case("ner", "wnut17/train.conll")
USUAL = {
    "CLUENER-CRF": CLUENER._replace(flags="--use_crf"),
    "WNUT-17": WNUT,
    "pretraining": WIKITEXT,
    "MRPC": MRPC,
    "CoLA": Case("classifier", "glue/CoLA/train.tsv"),
    "SST-2": Case("classifier", "glue/SST-2/train.tsv"),
    "SQuAD": Case("squad", "squad1/train-subset.json"),
}
VARIED = {
    "length-512": WIKITEXT._replace(flags="--seq_length 512 --train_batch_size 4"),
    "Large": MRPC._replace(model=LARGE, flags="--train_batch_size 16"),
    "tiny": MRPC._replace(model=TINY),
    "batch-1": MRPC._replace(flags="--train_batch_size 1"),
    "batch-128": USUAL["CoLA"]._replace(flags="--train_batch_size 128"),
    "LSTM": WNUT._replace(flags="--with_lstm"),
    "NEZHA": WIKITEXT._replace(flags='--model= --network={"use_relative_positions":true}'),
    "Lamb": WNUT._replace(flags="--optimizer Lamb"),
    "Momentum": WNUT._replace(flags="--optimizer Momentum"),
    "STS-B": Case("classifier", "glue/STS-B/train.tsv"),
}


def full_rows(folder, batch_size):
    """NER at length 128, with no padding and a tag on every word: all positions are computed in all layers."""
    rng, path = random.Random(0), Path(folder) / "full.conll"
    words = [f"{word} {tag}\n" for word in ("the", "of", "and", "in", "to") for tag in ("O", "B-X")]
    path.write_text("\n".join("".join(rng.choices(words, k=126)) for _ in range(1024)))
    return Case("ner", str(path), f"--train_batch_size {batch_size}")


def parser(description, names=()):
    result = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    result.add_argument("data", type=lambda text: Path(text).resolve(), help="the folder of data sets")
    if names:
        result.add_argument("cases", nargs="*", help=f"of {', '.join(names)}")
    return result


def logged(folder):
    """The whole lines of a run's log so far."""
    path = Path(folder) / "log.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def print_row(*cells, header=False):
    print(f"| {' | '.join(map(str, cells))} |" + f"\n|{'---|' * len(cells)}" * header, flush=True)
