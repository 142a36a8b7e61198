"""Checks on CPU ranks that neither the split of a batch nor a kill changes a run. It downloads nothing.

    python scripts/check_distributed.py [splits] [tables] [kills] [moves]

The model is tiny, in fp32 with dropout on, and the data are the bundled samples. All addresses are loopback.
"""

import functools
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from scripts.cases import logged

SAMPLES = ROOT / "src" / "data" / "samples"
TEXT = SAMPLES / "pretrain_en_train.txt"
TINY = {"bert_network": "tiny", "vocab_file_path": SAMPLES / "vocab_en.txt"}
COMMON = {"device_target": "CPU", "precision": "fp32", "seq_length": 64, "train_steps": 20}
TOLERANCE, KILLS = 1e-4, 20


class Job:
    """A command under way, writing to the folder `name`."""

    def __init__(self, name, task="pretrain", program=None, **flags):
        self.folder = Path(name)
        source = TINY if task == "pretrain" else {"model": reference("pretrain") / "model"}
        flags = COMMON | source | {"train_batch_size": 16, "output_dir": name} | flags
        self.output = Path(f"{name}{flags.get('host', '')}.txt")
        words = [*(program or [sys.executable, ROOT / f"run_{task}.py"]), *(f"--{k}={v}" for k, v in flags.items())]
        with self.output.open("w") as output:
            self.process = subprocess.Popen(words, stdout=output, stderr=output)

    def finish(self, status=0):
        if self.process.wait() != status:
            sys.exit(self.output.read_text())
        return self.folder

    def wait_until(self, condition):
        while not condition():
            if self.process.poll() is not None:
                sys.exit(f"The run ended too soon:\n{self.output.read_text()}")
            time.sleep(0.001)

    def wait_for_update(self, step):
        self.wait_until(lambda: len(losses(self.folder)) >= step)


@functools.cache
def reference(task, **flags):
    return Job(f"{task}-1x16-{len(flags)}", task, **flags).finish()


def losses(folder):
    return [line["loss"] for line in logged(folder)]


def compare(name, folder, wanted):
    gap = max(abs(a - b) for a, b in zip(losses(folder), losses(wanted), strict=True))
    ours, theirs = (json.loads((path / "metrics.json").read_text()) for path in (folder, wanted))
    whole = (folder / "model").is_dir() and all(ours[key] == theirs[key] for key in ("eval_examples", "train_tokens"))
    if (wanted / "predictions.jsonl").exists():
        whole &= len({(path / "predictions.jsonl").read_text().count("\n") for path in (folder, wanted)}) == 1
    return name, f"losses differ by {gap:.1e} at most", whole and gap <= TOLERANCE


def splits():
    for task in "pretrain", "classifier", "ner", "squad":
        for ranks, size, passes in (2, 8, 1), (8, 2, 1), (1, 4, 4):
            job = Job(
                f"{task}-{ranks}x{size}", task, device_num=ranks, train_batch_size=size, accumulation_steps=passes
            )
            name = f"{task}, {ranks} × {size}" + f" accumulated {passes} times" * (passes > 1)
            yield compare(name, job.finish(), reference(task))


def tables():
    for hosts in ["127.0.0.1"], ["127.0.0.1", "127.0.0.2"]:
        each, table = 8 // len(hosts), Path(f"{len(hosts)} hosts.json")
        servers = [
            {"server_id": host, "device": [{"device_id": str(i), "rank_id": str(n * each + i)} for i in range(each)]}
            for n, host in enumerate(hosts)
        ]
        table.write_text(json.dumps({"server_list": servers}))
        program = ["bash", ROOT / "scripts" / "run_distributed_pretrain_ascend.sh", TEXT, table]
        flags = {"eval_file": SAMPLES / "pretrain_en_eval.txt", "train_batch_size": 2}
        jobs = [Job(f"{len(hosts)} hosts", program=program, host=host, **flags) for host in hosts]
        folders = [job.finish() for job in jobs]
        yield compare(f"Ascend launcher, {len(hosts)} host(s) of {each}", folders[0], reference("pretrain"))


def kills():
    chance, in_saves = random.Random(0), 0
    flags = {"train_steps": 12 * KILLS, "save_checkpoint_steps": 3}
    for kill in range(KILLS):
        before = set(Path("killed/checkpoints").glob(".*"))
        job = Job("killed", **flags)
        job.wait_for_update(len(losses(job.folder)) + 1 if kill % 4 else 0)  # every fourth may die starting up
        if kill % 2:
            job.wait_until(lambda before=before: set(Path("killed/checkpoints").glob(".*")) - before)
        else:
            time.sleep(chance.uniform(0, 0.15 if kill % 4 else 1.0))
        job.process.kill()
        job.finish(-signal.SIGKILL)
        in_saves += bool(set(job.folder.glob("checkpoints/.*")) - before)
    folders = Job("killed", **flags).finish(), reference("pretrain", **flags)
    same = len({(folder / "model" / "model.safetensors").read_bytes() for folder in folders}) == 1
    same &= losses(folders[0]) == losses(folders[1])
    yield (
        f"{KILLS} kills, {in_saves} of them inside a save",
        f"weights and losses {'identical' if same else 'differ'}",
        same,
    )


def moves():
    for ranks in 1, 4:
        job = Job(f"2-to-{ranks}", device_num=2, train_batch_size=8)
        job.wait_for_update(3)
        job.process.terminate()
        stopped_at = len(losses(job.finish(128 + signal.SIGTERM)))
        folder = Job(f"2-to-{ranks}", device_num=ranks, train_batch_size=16 // ranks).finish()
        yield compare(f"Stopped on 2 ranks at update {stopped_at}, resumed on {ranks}", folder, reference("pretrain"))


def main():
    checks = {check.__name__: check for check in (splits, tables, kills, moves)}
    if not set(sys.argv[1:]) <= checks.keys():
        return __doc__
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["PYTHON"] = sys.executable
        for name in sys.argv[1:] or checks:
            for case, result, passed in checks[name]():
                print(f"| {case} | {result} | {'ok' if passed else 'FAILED'} |", flush=True)
                failed |= not passed
    return failed


if __name__ == "__main__":
    sys.exit(main())
