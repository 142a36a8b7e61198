"""Training speed beside `transformers`, on the same real data, in one run.

    python scripts/benchmark.py DATA_FOLDER [CASE ...] [--grouped] [--compiled] [--precision fp32]

Without a CASE, the seven usual ones run. `limit` holds Base to the CPU's matrix-product limit, and `CRF` holds NER
with the CRF to NER without. Each side has a process of its own, and they take turns, update by update, so that a
noisy machine slows both alike. The peer has bf16 autocast, SDPA, a fused optimizer and dynamic padding. It has no
CRF, relative positions or Lamb to pay for.
"""

import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from scripts.cases import CLUENER, USUAL, VARIED, full_rows, parser, print_row

WARM_UP = 2
SETTLE_SECONDS = 0.05  # lets the other side's idle threads stop spinning
GROUP = 50  # batches that `transformers` sorts together for group_by_length
FLOP_A_TOKEN = 6 * 12 * 12 * 768**2  # of Base's products with weights, forward and backward


class Ours:
    def __init__(self, case, options):
        self.run = case.begin(options.data, f"--precision={options.precision}")
        self.trainer = self.run.trainer()

    def likeness(self):
        """What the peer needs to do the same."""
        task, settings = self.run.task, self.run.settings
        labels, bf16 = len(task.head().get("id2label", "ab")), self.run.engine.kernels.precision == "bf16"
        return task.architecture, labels, bf16, settings.with_lstm, settings.optimizer

    def examples(self, step):
        return self.trainer.updates.draw(step)[0]

    def update(self):
        line = self.trainer.update()  # its time includes drawing and packing the examples
        return line["tokens"], line["seconds"]

    def product_rate(self):
        """FLOP/s of one of Base's products, in the median of ten tries."""
        from src.kernels.cpu.numerics import THREADS
        from src.kernels.cpu.onednn import matmul
        from src.kernels.cpu.products import Products

        operand, rng = Products(self.run.engine.kernels.precision).operand, np.random.default_rng(0)
        x, weight = (operand(rng.standard_normal((rows, 768), np.float32)) for rows in (2048, 3072))
        seconds = timeit.repeat(lambda: matmul(x, weight, False, True, THREADS), number=1, repeat=10)
        return 2 * 2048 * 3072 * 768 / statistics.median(seconds)


class Theirs:
    def __init__(self):
        from scripts import peer

        self.peer = peer

    def load(self, model, architecture, labels, bf16, with_lstm, optimizer):
        peer = self.peer
        model = peer.load(architecture, model, num_labels=labels)
        self.trainer = peer.Trainer(
            peer.with_lstm(model) if with_lstm else model, bf16, momentum=optimizer == "Momentum"
        )

    def compile(self):
        self.trainer.model.compile(dynamic=True)

    def update(self, examples):
        started = time.perf_counter()
        self.trainer.update(examples, 1e-5)
        return sum(len(example.ids) for example in examples), time.perf_counter() - started


class Side:
    """An `Ours` or a `Theirs` in a process of its own."""

    def __init__(self, kind, *arguments):
        self._pipe, there = multiprocessing.Pipe()
        multiprocessing.get_context("spawn").Process(target=_serve, args=(there, kind, arguments), daemon=True).start()
        there.close()

    def __call__(self, method, *arguments):
        time.sleep(SETTLE_SECONDS if method == "update" else 0)
        self._pipe.send((method, arguments))
        return self._pipe.recv()

    def __del__(self):
        self._pipe.send(None)


def _serve(pipe, kind, arguments):
    side = kind(*arguments)
    side.peak_gigabytes = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    while request := pipe.recv():
        pipe.send(getattr(side, request[0])(*request[1]))


def speeds(turns):
    """Each side's tokens a second, from turns of (tokens, seconds) for each side."""
    tokens, seconds = np.sum(turns, 0).T
    return tokens / seconds


def by_length(batches, count):
    """`count` batches of examples sorted by length, evenly spread from the short to the long."""
    examples = sorted((example for batch in batches for example in batch), key=lambda example: len(example.ids))
    starts = ((np.arange(count) + 0.5) / count * (len(examples) - len(batches[0]))).astype(int)
    return [examples[start : start + len(batches[0])] for start in starts]


def compare(name, case, options):
    """Prints the case's row, and returns its ratios."""
    ours = Side(Ours, case, options)
    theirs = Side(Theirs)
    theirs("load", case.model, *ours("likeness"))
    batches = [ours("examples", step) for step in range(max(GROUP, WARM_UP + options.updates))]

    def race(batches, warm_up):
        return speeds([(ours("update"), theirs("update", batch)) for batch in batches][warm_up:])

    results = [race(batches[: WARM_UP + options.updates], WARM_UP)]
    peaks = [f"{side('peak_gigabytes'):.1f}" for side in (ours, theirs)]
    grouped = by_length(batches[:GROUP], options.updates)
    if options.grouped:
        results.append(race(grouped, 0))
    if options.compiled:
        theirs("compile")
        results.append(race(2 * grouped, len(grouped)))
    cells = [f"{peer:,.0f} ({own / peer:.2f}×)" for own, peer in results]
    print_row(name, len(batches[0]), f"{results[0][0]:,.0f}", *cells, *peaks)
    return [own / peer for own, peer in results]


def limit(options):
    with tempfile.TemporaryDirectory() as scratch:
        ours = Side(Ours, full_rows(scratch, 16), options)
        turns = [(ours("update"), (ours("product_rate") / FLOP_A_TOKEN, 1)) for _ in range(WARM_UP + options.updates)]
    speed, most = speeds(turns[WARM_UP:])
    print(f"{speed:,.0f} tokens/s is {speed / most:.1%} of {most:,.0f} ({most * FLOP_A_TOKEN / 1e9:,.0f} GFLOP/s)")


def crf_cost(options):
    sides = [Side(Ours, CLUENER._replace(flags=f"--use_crf={crf}"), options) for crf in (True, False)]
    crf, plain = speeds([[side("update") for side in sides] for _ in range(WARM_UP + options.updates)][WARM_UP:])
    print(f"With the CRF, {crf:,.0f} tokens/s is {crf / plain:.1%} of {plain:,.0f}")


def main():
    cases, others = USUAL | VARIED, {"limit": limit, "CRF": crf_cost}
    arguments = parser(__doc__, cases | others)
    arguments.add_argument("--updates", type=int, default=15, help="timed updates a case")
    arguments.add_argument("--grouped", action="store_true", help="also give the peer batches grouped by length")
    arguments.add_argument("--compiled", action="store_true", help="also give it those and torch.compile")
    arguments.add_argument("--precision", default="auto", choices=("auto", "bf16", "fp32"), help="of both sides")
    options = arguments.parse_intermixed_args()
    if names := [name for name in options.cases or USUAL if name not in others]:
        peers = ["transformers", *["grouped"] * options.grouped, *["grouped, compiled"] * options.compiled]
        print_row("Case", "Batch", "mindbert tokens/s", *peers, "mindbert GB", "transformers GB", header=True)
        ratios = [compare(name, cases[name], options) for name in names]
        print("Geometric mean:", *(f"{statistics.geometric_mean(column):.2f}×" for column in zip(*ratios)))
    for name in filter(others.get, options.cases):
        others[name](options)


if __name__ == "__main__":
    main()
