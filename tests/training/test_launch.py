"""Real ranks on the CPU, two at a time. scripts/check_distributed.py does the same at length."""

import json
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest
from numpy.testing import assert_allclose

from src.training import ranks
from tests.support import ROOT, arguments, command, losses, sample

PATIENCE = 300  # seconds; only a hang takes this long


@pytest.fixture
def spawn(tmp_path):
    """Starts a command, whose output goes to its `said`, and lets none outlive the test."""
    started = []

    def start(*words):
        said = tmp_path / f"said {len(started)}.txt"
        with said.open("w") as file:
            environment = os.environ | {"PYTHON": sys.executable}
            started.append(subprocess.Popen(words, stdout=file, stderr=file, cwd=tmp_path, env=environment))
        started[-1].said = said.read_text
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def train_on(process, folder):
    """Waits for three more updates, and returns the processes that make them."""
    log, until = folder / "log.jsonl", time.monotonic() + PATIENCE
    wanted = 3 + (log.read_text().count("\n") if log.exists() else 0)
    while not log.exists() or log.read_text().count("\n") < wanted:
        assert process.poll() is None and time.monotonic() < until, process.said()
        time.sleep(0.005)
    return psutil.Process(process.pid).children(recursive=True)


def assert_gone(processes):
    until = time.monotonic() + PATIENCE
    for process in processes:
        try:
            while process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < until
                time.sleep(0.05)
        except psutil.NoSuchProcess:
            pass


def test_two_hosts_pretrain_as_one_process_does(spawn, small_bert, tmp_path):
    hosts, text = ["127.0.0.1", "127.0.0.2"], sample("pretrain")
    servers = [{"server_id": h, "device": [{"device_id": "0", "rank_id": str(n)}]} for n, h in enumerate(hosts)]
    (tmp_path / "rank table.json").write_text(json.dumps({"server_list": servers}))
    flags = {"model": small_bert, "eval_file": text, "seq_length": 20, "train_steps": 8}
    flags |= {"precision": "fp32", "device_target": "CPU", "keep_best": True}
    wanted = command("pretrain", tmp_path / "one", train_file=text, train_batch_size=16, **flags)
    assert wanted["eval_examples"] > 128  # so the ranks exchange predictions more than once

    launcher = ["bash", ROOT / "scripts" / "run_distributed_pretrain_ascend.sh", text, "rank table.json"]
    words = arguments("pretrain", output_dir="two hosts", train_batch_size=4, accumulation_steps=2, **flags)[1:]
    for process in [spawn(*launcher, *words, "--host", host) for host in hosts]:
        assert process.wait(PATIENCE) == 0 and "mlm_loss" in process.said(), process.said()
    assert_allclose(losses(tmp_path / "two hosts"), losses(tmp_path / "one"), atol=1e-5)
    got = json.loads((tmp_path / "two hosts" / "metrics.json").read_text())
    for key in "mlm_loss", "mlm_accuracy", "eval_examples", "train_tokens":
        assert got[key] == pytest.approx(wanted[key], abs=1e-4)


def test_ranks_stop_together_whatever_ends_them_and_the_run_goes_on(spawn, small_bert, tmp_path):
    # Of 17 examples in updates of 16, every second update leaves a rank without any.
    rows = sample("classifier").read_text().splitlines(True)
    (tmp_path / "train.tsv").write_text("".join(rows[:18]))
    flags = {"model": small_bert, "train_file": tmp_path / "train.tsv"}
    flags |= {"precision": "fp32", "train_steps": 150, "learning_rate": 1e-4, "save_checkpoint_steps": 2}
    command("classifier", tmp_path / "one", train_batch_size=16, **flags)
    folder = tmp_path / "two"
    words = arguments("classifier", output_dir=folder, device_num=2, train_batch_size=8, **flags)[1:]

    def start():
        process = spawn(sys.executable, ROOT / "run_classifier.py", *words)
        return process, train_on(process, folder)

    process, family = start()
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 130
    assert f"Saved after update {len(losses(folder))}." in process.said()
    assert_gone(family)

    process, family = start()
    next(child for child in family if child.environ().get("MS_NODE_ID") == "1").kill()
    assert process.wait(PATIENCE) == 2 and "Rank 1 died" in process.said(), process.said()
    assert_gone(family)

    process, family = start()
    process.kill()
    assert_gone(family)

    command("classifier", folder, train_batch_size=16, **flags)  # the lock has died too
    assert_allclose(losses(folder), losses(tmp_path / "one"), atol=1e-4)


def test_buckets_hold_every_gradient_once_and_in_order():
    gradients = [SimpleNamespace(size=size) for size in (25, 4, 4, 4, 1, 1)]
    assert [[g.size for g in bucket] for bucket in ranks.buckets(gradients, 10)] == [[25], [4, 4, 4], [1, 1]]
