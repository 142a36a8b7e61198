"""Training speed beside `transformers`, on the same batches of real data, in one run.

    python scripts/benchmark.py DATA_FOLDER [CASE ...] [--precision fp32]

Each side runs in a process of its own. They take turns, update by update, so that a noisy machine slows
both alike. The peer has bf16 autocast, SDPA, fused AdamW and dynamic padding; it has no CRF to pay for.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
ENGLISH, CHINESE = "google-bert/bert-base-uncased", "google-bert/bert-base-chinese"
CASES = {  # name: command, model, training file, flags
    "CLUENER-CRF": ("ner", CHINESE, "cluener/train.json", "--use_crf"),
    "WNUT-17": ("ner", ENGLISH, "wnut17/train.conll"),
    "pretraining": ("pretrain", ENGLISH, "wikitext2_raw/test.txt"),
    "MRPC": ("classifier", ENGLISH, "glue/MRPC/train.tsv"),
    "CoLA": ("classifier", ENGLISH, "glue/CoLA/train.tsv"),
    "SST-2": ("classifier", ENGLISH, "glue/SST-2/train.tsv"),
    "SQuAD": ("squad", ENGLISH, "squad1/train-subset.json"),
}
WARM_UP = 2
SETTLE_SECONDS = 0.2  # lets the other side's idle threads stop spinning


def ours(pipe, arguments):
    from src.cli import parse
    from src.tasks.run import TASKS, Run
    from src.tasks.start import start
    from src.training.run_folder import RunFolder

    settings = parse(arguments)
    begun = start(TASKS[settings.task], settings)
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(begun, RunFolder(scratch, {}))
        trainer, labels = run.trainer(), len(run.task.head().get("id2label", "ab"))
        pipe.send((run.task.architecture, begun.folder.path, labels, run.engine.kernels.precision))
        while pipe.recv():
            examples, _ = trainer.updates.draw(trainer.progress.step)
            line = trainer.update()  # its time includes drawing and packing the examples
            pipe.send((line["seconds"], examples, line["learning_rate"]))
    pipe.send(peak_gigabytes())


def theirs(pipe, architecture, path, labels, precision):
    from scripts import peer

    trainer = peer.Trainer(peer.load(architecture, path, num_labels=labels), precision == "bf16")
    pipe.send("ready")
    while update := pipe.recv():
        started = time.perf_counter()
        trainer.update(*update)
        pipe.send(time.perf_counter() - started)
    pipe.send(peak_gigabytes())


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def spawn(function, *arguments):
    here, there = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=function, args=(there, *arguments), daemon=True).start()
    there.close()
    return here


def ask(pipe, message):
    time.sleep(SETTLE_SECONDS)
    pipe.send(message)
    return pipe.recv()


def compare(name, arguments, updates):
    we = spawn(ours, arguments)
    they = spawn(theirs, *we.recv())
    they.recv()
    timings = []
    for _ in range(WARM_UP + updates):
        seconds, examples, rate = ask(we, True)
        timings.append((sum(len(example.ids) for example in examples), seconds, ask(they, (examples, rate))))
    tokens, our_seconds, their_seconds = map(sum, zip(*timings[WARM_UP:]))
    print(
        f"| {name} | {len(examples)} | {tokens / our_seconds:,.0f} | {tokens / their_seconds:,.0f} "
        f"| {their_seconds / our_seconds:.2f}× | {ask(we, None):.1f} | {ask(they, None):.1f} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)} (default: all)")
    parser.add_argument("--updates", type=int, default=15, help="timed updates a case")
    options, flags = parser.parse_known_args()  # other flags go to our side, and the peer follows it
    print("| Case | Batch | mindbert tokens/s | transformers tokens/s | Ratio | mindbert GB | transformers GB |")
    print("|---|---|---|---|---|---|---|")
    for name in options.cases or CASES:
        command, model, file, *own = CASES[name]
        compare(
            name, [command, "--model", model, "--train_file", str(options.data / file), *own, *flags], options.updates
        )


if __name__ == "__main__":
    main()
