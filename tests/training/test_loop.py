"""Stopping, resuming, keeping the best, and all that can go wrong on the way, in one process."""

import json
import resource
import signal
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from src.checkpoint.state import Checkpoints
from src.cli import main
from src.tasks.run import Run
from src.training import loop
from src.training.engine import arrays_of
from src.training.loop import Trainer
from src.training.run_folder import RunFolder
from tests.support import arguments, begin, command, losses, refusal, sample


class Killed(BaseException):
    pass


def kill():
    raise Killed


@pytest.fixture(scope="module")
def flags(small_bert):
    """80 examples: 5 updates an epoch."""
    files = {f"{stage}_file": sample("classifier", stage) for stage in ("train", "eval")}
    return files | {"model": small_bert, "train_batch_size": 16, "train_steps": 20, "save_checkpoint_steps": 3}


@pytest.fixture(scope="module")
def unbroken(flags, tmp_path_factory):
    command("classifier", folder := tmp_path_factory.mktemp("unbroken"), **flags)
    return folder


@pytest.fixture
def after_update(monkeypatch):
    """Has `action` happen once, just after an update."""
    actions, update = {}, Trainer.update

    def update_then_act(trainer):
        line = update(trainer)
        actions.pop(line["step"], lambda: None)()
        return line

    monkeypatch.setattr(Trainer, "update", update_then_act)
    return actions.__setitem__


@pytest.fixture
def killed(after_update, flags, tmp_path):
    """Leaves in `tmp_path` what a kill after some update would."""

    def run(step, **more):
        after_update(step, kill)
        with pytest.raises(Killed):
            command("classifier", tmp_path, **flags | more)

    return run


def checkpoints(folder, kind="step"):
    return Checkpoints(folder / "checkpoints").steps(kind)


def result(folder):
    return losses(folder), (folder / "model" / "model.safetensors").read_bytes()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_resuming_is_bit_identical(killed, flags, unbroken, tmp_path):
    for step in 2, 8, 16, 20:  # before any checkpoint, between two, and after one at an epoch's end
        killed(step)
    (tmp_path / "checkpoints" / ".step-000000019.safetensors.partial").write_text("half")
    with (tmp_path / "log.jsonl").open("a") as file:
        file.write('{"step": 20, "lo')
    metrics = command("classifier", tmp_path, **flags | {"save_checkpoint_steps": 7})
    assert result(tmp_path) == result(unbroken)
    assert metrics["train_tokens"] == json.loads((unbroken / "metrics.json").read_text())["train_tokens"]
    assert checkpoints(tmp_path) == [20, 18] and len([*(tmp_path / "checkpoints").iterdir()]) == 2


@pytest.mark.parametrize("numbers", [[signal.SIGINT], [signal.SIGTERM, signal.SIGTERM]])
def test_a_signal_saves_first(numbers, after_update, flags, unbroken, tmp_path, capsys):
    after_update(7, lambda: [*map(signal.raise_signal, numbers)])
    assert main(arguments("classifier", output_dir=tmp_path, **flags)) == 128 + numbers[0]
    assert "Saved after update 7" in capsys.readouterr().err and checkpoints(tmp_path) == [7, 6]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    command("classifier", tmp_path, **flags)
    assert result(tmp_path) == result(unbroken)


def test_a_second_ctrl_c_stops_at_once(after_update, flags, tmp_path):
    after_update(7, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    assert main(arguments("classifier", output_dir=tmp_path, **flags)) == 130
    assert checkpoints(tmp_path) == [6, 3]


def test_a_signal_does_not_wait_for_an_epochs_scores(flags, tmp_path, monkeypatch, capsys):
    score = Run._score_epoch
    monkeypatch.setattr(Run, "_score_epoch", lambda *given: signal.raise_signal(signal.SIGTERM) or score(*given))
    assert main(arguments("classifier", output_dir=tmp_path, **flags)) == 143
    assert checkpoints(tmp_path) == [5, 3] and "accuracy" not in capsys.readouterr().err


def test_checkpoints_also_come_by_the_clock(killed, tmp_path):
    killed(3, save_checkpoint_steps=1000, save_checkpoint_minutes=0)
    assert checkpoints(tmp_path) == [2, 1]


@pytest.mark.parametrize("damage", [lambda b: b[:-100], lambda b: b"", lambda b: b[:-1] + bytes([b[-1] ^ 1])])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damage, killed, flags, unbroken, tmp_path, capsys):
    killed(11)
    newest = tmp_path / "checkpoints" / "step-000000009.safetensors"
    newest.write_bytes(damage(newest.read_bytes()))
    command("classifier", tmp_path, **flags)
    said = capsys.readouterr().err
    assert f"{newest} is damaged" in said and "Resuming after update 6" in said
    assert result(tmp_path) == result(unbroken)


def test_a_run_does_not_quietly_start_again_when_all_checkpoints_are_damaged(killed, flags, tmp_path, capsys):
    killed(4)
    (tmp_path / "checkpoints" / "step-000000003.safetensors").write_text("")
    assert "no checkpoint is whole" in refusal(capsys, "classifier", tmp_path, **flags)


def test_only_the_split_of_the_batch_may_change(killed, flags, unbroken, tmp_path, capsys):
    killed(8, precision="fp32", learning_rate=1e-3)
    flags, before = flags | {"precision": "fp32", "learning_rate": 1e-3}, contents(tmp_path)
    for change, named in [
        ({"learning_rate": 2e-3}, "learning_rate (0.001 there, 0.002 now)"),
        ({"train_batch_size": 8}, "total_batch_size (16 there, 8 now)"),
        ({"eval_file": flags["train_file"]}, "eval_file (contents"),
    ]:
        assert f"unfinished run that differs in {named}" in refusal(capsys, "classifier", tmp_path, **flags | change)
    assert contents(tmp_path) == before
    command("classifier", tmp_path, **flags | {"train_batch_size": 8, "accumulation_steps": 2})
    command("classifier", tmp_path / "whole", **flags)
    assert_allclose(losses(tmp_path), losses(tmp_path / "whole"), atol=1e-5)


def test_a_run_with_nothing_saved_gives_way(killed, flags, tmp_path):
    killed(2, seed=1)
    assert command("classifier", tmp_path, **flags)["steps"] == len(losses(tmp_path)) == 20


def test_a_finished_folder_is_never_overwritten(flags, unbroken, tmp_path, capsys):
    before = contents(unbroken)
    command("classifier", unbroken, **flags)
    assert "a finished run that differs in seed" in refusal(capsys, "classifier", unbroken, **flags, seed=1)
    assert contents(unbroken) == before
    (tmp_path / "model").mkdir()
    assert "already has a model" in refusal(capsys, "classifier", tmp_path, **flags)
    (tmp_path / "run.json").write_text("{")
    assert "run.json is damaged" in refusal(capsys, "classifier", tmp_path, **flags)


def test_two_runs_cannot_share_a_folder(flags, tmp_path, capsys):
    with RunFolder(str(tmp_path), {}).claim():
        assert "in use by another run" in refusal(capsys, "classifier", tmp_path, **flags)


def test_a_full_disk_loses_nothing_saved(after_update, flags, unbroken, tmp_path, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    after_update(8, partial(resource.setrlimit, resource.RLIMIT_FSIZE, (500_000, limits[1])))  # half a checkpoint
    try:
        assert main(arguments("classifier", output_dir=tmp_path, **flags)) == 2
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "step-000000009.safetensors: cannot be written" in capsys.readouterr().err
    assert checkpoints(tmp_path) == [6, 3] and len([*(tmp_path / "checkpoints").iterdir()]) == 2
    command("classifier", tmp_path, **flags)
    assert result(tmp_path) == result(unbroken)


@pytest.mark.parametrize(("step", "fault"), [(7, "loss or its gradient"), (9, "weights")])
def test_weights_that_are_not_finite_never_replace_good_ones(step, fault, flags, tmp_path, monkeypatch, capsys):
    update = Trainer.update

    def update_then_spoil(trainer):
        line = update(trainer)
        if line["step"] == step:
            arrays_of(trainer.engine.weights)["classifier.dense.bias"][0] = np.nan
        return line

    monkeypatch.setattr(Trainer, "update", update_then_spoil)
    assert f"The {fault} stopped being finite" in refusal(capsys, "classifier", tmp_path, **flags)
    assert checkpoints(tmp_path) == [6, 3] and not (tmp_path / "model").exists()
    assert np.isfinite(losses(tmp_path)).all()


@pytest.mark.parametrize("kill_at", [None, 11, 16, 19])
def test_early_stopping_keeps_the_best_epoch_through_a_kill(kill_at, after_update, flags, tmp_path):
    weights = {}

    def train():
        trainer = begin("classifier", tmp_path, **flags | {"train_steps": 40}, early_stopping_patience=2).trainer()

        def evaluate(step, between_rounds):
            weights[step] = arrays_of(trainer.engine.weights)["classifier.dense.weight"].copy()
            return {5: 1.0, 10: 3.0, 15: 2.0, 20: 3.0}[step]  # a tie is no gain

        trainer.evaluate = evaluate
        return trainer.run(), arrays_of(trainer.engine.weights)["classifier.dense.weight"]

    if kill_at:
        after_update(kill_at, kill)
        with pytest.raises(Killed):
            train()
        (tmp_path / "checkpoints" / f"step-{checkpoints(tmp_path)[0]:09d}.safetensors").write_text("")
    for _ in range(2):  # the second time, as after a kill while the model was being written
        progress, kept = train()
        assert (progress.step, progress.best_step(), checkpoints(tmp_path, "best")) == (20, 10, [10])
        assert_array_equal(kept, weights[10])


def test_the_scores_are_those_of_the_model_that_is_kept(flags, tmp_path):
    metrics = command("classifier", tmp_path / "run", **flags, keep_best=True, learning_rate=5e-3)
    again = command("classifier", tmp_path / "again", model=tmp_path / "run" / "model", eval_file=flags["eval_file"])
    _, saved = Checkpoints(tmp_path / "run" / "checkpoints").newest()
    assert metrics["accuracy"] == again["accuracy"] >= max(score for _, score in saved["scores"])


def test_fp16_finds_its_loss_scale_and_skips_no_update(flags, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "LOSS_SCALE_WINDOW", 3)
    flags = flags | {"dropout": 0, "seq_length": 16, "train_batch_size": 2}
    half = begin("classifier", tmp_path, **flags, kernels="mindspore", precision="fp16", loss_scale=2**30).trainer()
    full = begin("classifier", tmp_path, **flags, precision="fp32").trainer()
    for _ in range(6):
        got, wanted = half.update(), full.update()
        assert_allclose([got["loss"], got["grad_norm"]], [wanted["loss"], wanted["grad_norm"]], rtol=2e-2)
        assert 2**8 < half.progress.loss_scale < 2**24
    half.progress.loss_scale, half.progress.clean_updates = 4.0, 2
    half.update()
    assert (half.progress.loss_scale, full.progress.loss_scale) == (8.0, None)
