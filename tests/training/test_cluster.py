"""Rank tables, the hosts' meeting and the launchers' arguments: all that comes before a rank starts."""

import json
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from src.cli import main
from src.config import Settings
from src.errors import UserError
from src.training import board
from src.training.board import Board
from src.training.cluster import Cluster
from tests.support import ROOT, arguments, refusal

A, B = "127.0.0.1", "127.0.0.2"


def table(folder, servers):
    """`servers` gives each name its (device_id, rank_id) pairs."""
    listed = [
        {"server_id": name, "device": [{"device_id": str(device), "rank_id": str(rank)} for device, rank in pairs]}
        for name, pairs in servers.items()
    ]
    (folder / "rank table.json").write_text(json.dumps({"server_list": listed}))
    return str(folder / "rank table.json")


def two_hosts(folder, host):
    path = table(folder, {B: [(0, 2), (1, 3)], A: [(5, 1), (4, 0)]})
    return Cluster.of(Settings("pretrain", rank_table_file=path, host=host))


def test_the_host_with_rank_0_comes_first(tmp_path):
    first, second = two_hosts(tmp_path, A), two_hosts(tmp_path, B)
    assert (first.index, first.here.devices, second.index, second.size) == (0, [4, 5], 1, 4)


@pytest.mark.parametrize(
    ("servers", "flags", "said"),
    [
        ({}, {}, "Number them from 0"),
        ({A: [(0, 0), (1, 0)]}, {}, "the rank_ids are [0, 0]"),
        ({A: [(0, 0), (0, 1)]}, {}, "the device_ids [0, 0]"),
        ({A: [("one", 0)]}, {}, "no rank table"),
        ({A: [(0, 0), (1, 1)], B: [(0, 2)]}, {}, "differ in size"),
        ({A: [(0, 0)], B: []}, {}, "differ in size"),
        ({A: [(0, 0), (1, 1)]}, {"device_num": 3}, "lists 2 devices, not 3"),
        ({A: [(0, 0)], B: [(0, 1)]}, {}, "Say which server it is with --host"),
        ({A: [(0, 0)], B: [(0, 1)]}, {"host": "127.0.0.3"}, "has no server 127.0.0.3"),
    ],
)
def test_a_bad_table_is_refused(servers, flags, said, tmp_path, capsys):
    assert said in refusal(capsys, "pretrain", tmp_path / "out", rank_table_file=table(tmp_path, servers), **flags)
    assert not (tmp_path / "out").exists()


def test_a_port_in_use_is_refused():
    with socket.create_server((A, 0)) as taken, pytest.raises(UserError, match="is not free"):
        Cluster.of(Settings("ner", device_num=2)).free_port(taken.getsockname()[1])


def test_a_dry_run_shows_devices_and_threads_and_writes_nothing(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "7")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    flags = {"device_target": "GPU", "device_num": 2, "device_id": 1, "output_dir": tmp_path / "out"}
    assert main(arguments("ner", dry_run=True, **flags)) == 0
    assert {"CUDA_VISIBLE_DEVICES=5,7", "NUMBA_NUM_THREADS=3", "--worker_num=2"} <= {*capsys.readouterr().out.split()}
    assert not (tmp_path / "out").exists()


def meet(folder, *terms):
    boards = [Board(folder, two_hosts(folder, host)) for host in (A, B)]

    def attend(index):
        try:
            return boards[index].meet(terms[index], 1234 + index)
        finally:
            boards[index]._write()  # as its launcher goes on to do

    with ThreadPoolExecutor() as pool:
        return boards, [*pool.map(attend, (0, 1))]


def test_hosts_meet_and_hear_of_each_others_end(tmp_path, monkeypatch):
    (first, second), ports = meet(tmp_path, {}, {})
    assert ports == [1234, 1234] and first.exchange() is None
    second.leave({"kind": "mistake", "text": "no room"})
    assert first.exchange() == {"kind": "mistake", "text": f"On {B}: no room"}

    (first, second), _ = meet(tmp_path, {}, {})  # the last run's end does not count
    monkeypatch.setattr(board, "SILENT_SECONDS", -1)
    with pytest.raises(UserError, match=f"{B} has stopped answering"):
        first.exchange()


def test_hosts_must_share_the_command_and_the_folder(tmp_path, monkeypatch):
    with pytest.raises(UserError, match=r"differs in seed \(2 there, 1 now\)"):
        meet(tmp_path, {"seed": 1}, {"seed": 2})
    monkeypatch.setattr(board, "MEETING_SECONDS", -1)
    with pytest.raises(UserError, match=f"no sign of {B}.*a disk that they all share"):
        Board(tmp_path, two_hosts(tmp_path, A)).meet({}, 0)


def launcher(folder, name, *words):
    """Runs a launcher from `folder`, with a stand-in for Python that lists its arguments."""
    python = folder / "the python"
    python.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    python.chmod(0o755)
    script, environment = ROOT / "scripts" / f"run_{name}.sh", os.environ | {"PYTHON": str(python)}
    return subprocess.run(["bash", script, *words], cwd=folder, env=environment, capture_output=True, text=True)


ONE_DEVICE = ["--device_id=3", "--epoch_num=2", "--train_file=my text"]
EIGHT, TABLE = ["--device_num=8", *ONE_DEVICE[1:]], ["--train_file=my*", "--rank_table_file=my text"]


@pytest.mark.parametrize(
    ("name", "words", "command", "device", "flags"),
    [
        ("standalone_pretrain_ascend", ["3", "2", "my text", ""], "pretrain", "Ascend", ONE_DEVICE),
        ("standalone_pretrain_for_gpu", ["3", "2", "my text"], "pretrain", "GPU", ONE_DEVICE),
        ("distributed_pretrain_for_gpu", ["8", "2", "my text", "s"], "pretrain", "GPU", EIGHT),
        ("distributed_pretrain_ascend", ["my*", "my text"], "pretrain", "Ascend", TABLE),
        ("pretrain_eval_ascend", ["--eval_file=f"], "pretrain", "Ascend", ["--eval_file=f"]),
        *((task, [], task, "Ascend", []) for task in ("classifier", "ner", "squad")),
        *((f"{task}_gpu", ["1"], task, "GPU", ["--device_id=1"]) for task in ("classifier", "ner", "squad")),
    ],
)
def test_launchers_turn_their_arguments_into_flags(name, words, command, device, flags, tmp_path):
    (tmp_path / "my text").touch()
    said = launcher(tmp_path, name, *words, "--output_dir", "a b").stdout.splitlines()
    assert said == [str(ROOT / f"run_{command}.py"), "--device_target", device, *flags, "--output_dir", "a b"]


@pytest.mark.parametrize(
    ("name", "words", "said"),
    [
        ("distributed_pretrain_ascend", [".", "--dry_run"], "RANK_TABLE_FILE is missing"),
        ("distributed_pretrain_ascend", [".", "none.json"], "'none.json' is no file"),
        ("distributed_pretrain_for_gpu", ["0", "1", "."], "DEVICE_NUM must be 1 or more"),
        ("standalone_pretrain_ascend", ["0", "1", "none"], "'none' does not exist"),
        ("ner", ["0", "1"], "one argument too many"),
        ("pretrain_eval_ascend", [], "nothing to score"),
    ],
)
def test_launchers_check_their_arguments_first(name, words, said, tmp_path):
    done = launcher(tmp_path, name, *words)
    assert (done.returncode, done.stdout) == (2, "") and said in done.stderr and "usage:" in done.stderr
