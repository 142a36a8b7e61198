"""Times what surrounds training: evaluation, saving and loading, whole commands, ranks, and a long run's memory.

python scripts/benchmark_commands.py DATA_FOLDER [CASE ...]

Both sides are meant to run in bf16, so it needs a CPU that has it.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from scripts.cases import CHINESE, ENGLISH, MRPC, TINY, USUAL, Case, full_rows, logged, parser, print_row

MINDBERT = [sys.executable, "-m", "src"]
PEER = [sys.executable, "scripts/peer_commands.py"]
OFFLINE = {"HF_HUB_OFFLINE": "1"}  # neither side waits for the hub
EVALUATED = {  # name: the case, and how many items
    "MRPC": (Case("classifier", "glue/MRPC/dev.tsv"), 128),
    "CLUENER-CRF": (Case("ner", "cluener/dev.json", "--use_crf", CHINESE), 192),
    "SQuAD": (Case("squad", "squad1/dev-v1.1.json"), 64),
    "pretraining": (USUAL["pretraining"], 64),
}


def timed(function, *arguments):
    os.sync()  # or one side would wait for the other's writes
    time.sleep(0.1)  # lets the last side's idle threads stop spinning
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def report(name, ours, theirs):
    print_row(name, f"{ours:.2f} s", f"{theirs:.2f} s", f"{theirs / ours:.2f}×")


def evaluation(data, scratch):
    """Ours goes from text to scores. The peer only runs the model, on batches of 32 sorted by length."""
    from scripts import peer

    def evaluate(name, case, count):
        run = case.begin(data, folder=scratch)
        task, items = run.task, run.begun.data["train"]
        spread = range(0, len(items), len(items) // count)[:count]
        items = [items[i] if isinstance(items, list) else items.get(i, 0) for i in spread]
        examples = [example for item in task.encode(items, False) for example in item.examples]
        model = peer.twin(run, scratch / "twin").eval().bfloat16()
        sides = lambda: task.score(items, list(run.predictor(items))), lambda: peer.infer(model, examples)
        turns = [[timed(side) for side in sides] for _ in range(2)]
        report(f"evaluating {count} items, {name}", *turns[-1])

    for name, (case, count) in EVALUATED.items():
        evaluate(name, case, count)


def storage(data, scratch):
    """Ours waits for the disk and checks what it stores; the peer does neither."""
    import torch

    from scripts import peer
    from src.tasks.network import Network, open_folder

    run = MRPC.begin(data, folder=scratch)
    ours, theirs = run.trainer(), peer.Trainer(peer.twin(run, scratch / "twin"), True)
    theirs.update(ours.updates.draw(0)[0][:2], ours.update()["learning_rate"])
    folder, state = scratch / "theirs", scratch / "optimizer.pt"

    def load_ours():
        network = Network.of(run.settings, open_folder(str(scratch / "ours"), run.settings), run.task.tokenizer)
        network.engine(run.task, run.engine.kernels)

    def load_theirs():  # it maps the file, so each weight must be touched to be read
        return [weight.sum() for weight in peer.load(run.task.architecture, folder).parameters()]

    def save_theirs():
        theirs.model.save_pretrained(folder)
        torch.save(theirs.optimizer.state_dict(), state)

    def resume_theirs():
        load_theirs()
        theirs.optimizer.load_state_dict(torch.load(state, weights_only=True))

    report("saving a checkpoint", timed(ours.save), timed(save_theirs))
    report("saving a model", timed(run.save_model, scratch / "ours"), timed(theirs.model.save_pretrained, folder))
    report("resuming", timed(ours.resume) + timed(load_ours), timed(resume_theirs))
    report("loading a model", timed(load_ours), timed(load_theirs))


def execute(words):
    subprocess.run(words, check=True, capture_output=True, cwd=ROOT, env=os.environ | OFFLINE)


def commands(data, scratch):
    """The models must be downloaded and the kernels compiled, as benchmark.py leaves them. Only ours checkpoints."""
    rows = (data / "glue/SST-2/dev.tsv").read_text().splitlines(True)
    (file := scratch / "reviews.tsv").write_text("".join(rows[:129]))
    for name, model in ("tiny", TINY), ("Base", ENGLISH):
        flags = [f"--model={model}", f"--train_file={file}", f"--eval_file={file}", f"--output_dir={scratch / name}"]
        ours = timed(execute, [*MINDBERT, "classifier", *flags, "--epoch_num=1"])
        theirs = timed(execute, [*PEER, "classifier", model, file, scratch / "theirs"])
        report(f"`classifier`, {name}: train on 128 rows, score, save", ours, theirs)
    model, text = "dslim/bert-base-NER", "Ada Lovelace lived in London."
    ours = timed(execute, [*MINDBERT, "predict", f"--model={model}", text])
    report("`predict`, one sentence", ours, timed(execute, [*PEER, "predict", model, text]))


def ranks(data, scratch):
    """The same updates of 2 × 32 × 128, in two ranks and in two passes of one process."""
    words, seconds = [*MINDBERT, *full_rows(scratch, 32).arguments(data), "--train_steps=3"], []
    for flag in "device_num", "accumulation_steps":
        execute([*words, f"--{flag}=2", f"--output_dir={scratch / flag}"])
        seconds.append(statistics.mean(line["seconds"] for line in logged(scratch / flag)[1:]))
    report("an update on two ranks; in the peer's column, in one process", *seconds)


def memory(data, scratch):
    flags = ["--train_steps=3000", f"--output_dir={scratch}"]
    process = psutil.Popen(
        [*MINDBERT, *MRPC._replace(model=TINY).arguments(data), *flags], cwd=ROOT, stdout=subprocess.DEVNULL
    )
    sizes = []
    for updates in 300, 1500, 2900:
        while process.poll() is None and len(logged(scratch)) < updates:
            time.sleep(0.1)
        sizes.append(f"{process.memory_info().rss / 1e6:,.0f} MB after {updates:,}")
    process.wait()
    print_row("memory of a tiny run, by updates", ", ".join(sizes), "", "")


def main():
    cases = {case.__name__: case for case in (commands, ranks, memory, evaluation, storage)}
    options = parser(__doc__, cases).parse_args()
    print_row("Case", "mindbert", "transformers", "Ratio", header=True)
    for name in options.cases or cases:
        with tempfile.TemporaryDirectory() as scratch:
            cases[name](options.data, Path(scratch))


if __name__ == "__main__":
    main()
