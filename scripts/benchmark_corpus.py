"""Measures `mindbert prepare` beside bare `tokenizers`, and then making batches on one core.

    python scripts/benchmark_corpus.py 100 1000 --text wiki.txt

Each size, in MB, is the text repeated into one file. Temporary files go where TMPDIR says.
"""

import argparse
import itertools
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tokenizers

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from src.data.corpus import Corpus
from src.data.pairs import Pairs
from src.data.tokenizer import Tokenizer
from src.dataset import Updates


def repeat(text, megabytes, path):
    block = text.read_bytes()
    with path.open("wb") as file:
        while file.tell() < megabytes * 1e6:
            file.write(block)


def prepare(text, folder, model):
    """Wall seconds, CPU seconds and peak MB of the whole command."""
    flags = [f"--train_file={text}", f"--output_dir={folder}", f"--model={model}"]
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "src", "prepare", *flags], cwd=ROOT, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("prepare failed")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def bare_rates(text, folder, method):
    """MB a wall second and a CPU second, on the file's first lines. The ids are not even fetched."""
    encode = getattr(tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")), method)
    with text.open(encoding="utf-8") as file:
        lines = file.readlines(20_000_000)
    wall, cpu, megabytes = time.perf_counter(), time.process_time(), sum(len(line.encode()) for line in lines) / 1e6
    for start in range(0, len(lines), 1000):
        encode(lines[start : start + 1000], add_special_tokens=False)
    return megabytes / (time.perf_counter() - wall), megabytes / (time.process_time() - cpu)


def batch_rate(folder, seq_length, batch_size, whole_words):
    """Seconds from the folder to a batch far into the run, and then tokens a CPU second."""
    started = time.perf_counter()
    corpus = Corpus(folder)
    tokenizer = Tokenizer(folder / "tokenizer.json", {}, corpus.manifest.lower_case, training=True)
    pairs = Pairs(corpus, tokenizer, seq_length, 0, whole_words)
    pairs.probe(str(folder))
    updates = Updates(pairs, batch_size, 1, 0)
    updates.get(1_000_000)
    start_up, started, tokens = time.perf_counter() - started, time.process_time(), 0
    steps = itertools.count()
    while (seconds := time.process_time() - started) < 1.5:
        tokens += updates.get(next(steps))[1]
    return start_up, tokens / seconds


def measure(text, folder, model):
    megabytes = text.stat().st_size / 1e6
    wall, cpu, peak = prepare(text, folder, model)
    disk = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
    print(f"\n{megabytes:,.0f} MB of text, {Corpus(folder).manifest.tokens:,} tokens, {disk:,.0f} MB prepared")
    print(
        f"prepare: {wall:.1f} s, {megabytes / wall:.2f} MB/s, {megabytes / cpu:.2f} MB a CPU second, {peak:.0f} MB peak"
    )
    print(f"prepare again: {prepare(text, folder, model)[0]:.2f} s")
    for method in ("encode_batch", "encode_batch_fast"):
        by_wall, by_cpu = bare_rates(text, folder, method)
        shares = f"{megabytes / wall / by_wall:.0%} of it ({megabytes / cpu / by_cpu:.0%} by CPU time)"
        print(f"tokenizers' {method}: {by_wall:.2f} MB/s; prepare reaches {shares}")
    for length, size, whole_words in [(128, 16, False), (128, 256, False), (512, 24, False), (128, 256, True)]:
        start_up, rate = batch_rate(folder, length, size, whole_words)
        print(
            f"batches of {size} x {length}{', whole words' * whole_words}: {rate:,.0f} tokens/s, start {start_up:.2f} s"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("megabytes", type=float, nargs="+")
    parser.add_argument("--text", type=Path, required=True, help="an uncompressed UTF-8 file to repeat")
    parser.add_argument("--model", default="google-bert/bert-base-uncased", help="whose vocabulary to use")
    arguments = parser.parse_args()
    for megabytes in arguments.megabytes:
        with tempfile.TemporaryDirectory() as scratch:
            repeat(arguments.text, megabytes, text := Path(scratch, "text"))
            # In a new process: a child's peak memory starts from its parent's, which measuring raises.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                pool.submit(measure, text, Path(scratch, "prepared"), arguments.model).result()


if __name__ == "__main__":
    main()
