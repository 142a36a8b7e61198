"""Watches this host's ranks, shows what the leader says, and stops them all together.

msrun alone would exit 0 on Ctrl-C, leave its ranks behind when killed, and bury a failure in a log.
So each rank reports to the launcher over a socket (see tether.py), and the first outcome ends the run.
An outcome's kind is "done", "interrupted", "mistake" or "crash".
"""

import contextlib
import json
import logging
import select
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import psutil

from .board import Board, Note
from .console import deferred_signals
from .tether import MESSAGE_BYTES, die_with_parent

log = logging.getLogger(__name__)

STOPPED = "Stopped. The same command resumes from the last checkpoint."


class Job:
    """msrun, its scheduler and its ranks on this host."""

    def __init__(self, command: list[str], environment: dict[str, str], logs: Path, rank_count: int) -> None:
        self.logs, self.rank_count = logs, rank_count
        self.ranks: dict[str, psutil.Process] = {}  # by the name of their log, the scheduler among them
        self.mid_line = False  # a bar has been drawn, and not ended
        self.socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)

        def detach() -> None:
            die_with_parent()
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # msrun and the scheduler must outlast a last save

        with theirs, (logs / "msrun.log").open("w") as output:
            self.msrun = subprocess.Popen(
                command,
                stdin=theirs.fileno(),  # the one descriptor that msrun passes on
                stdout=output,
                stderr=output,
                env=environment,
                start_new_session=True,
                preexec_fn=detach,
            )

    def watch(self, board: Board) -> Note:
        with deferred_signals() as signals:
            passed_on = False
            while not (outcome := self._listen(0.5) or self._death() or board.exchange()):
                if signals and not passed_on:
                    workers = [process for name, process in self.ranks.items() if name != "scheduler"]
                    if len(workers) < self.rank_count:  # still starting, so there is nothing to save
                        outcome = {"kind": "crash"}
                        break
                    _send(workers, signal.SIGTERM)
                    passed_on = True
        if outcome["kind"] == "crash":  # it may be only the echo of another rank's end
            outcome = board.exchange() or self._death() or outcome
        if signals and outcome["kind"] == "crash":
            outcome = {"kind": "interrupted", "text": STOPPED}
        return outcome | ({"signal": signals[0]} if signals else {})

    def close(self) -> None:
        self.socket.close()  # first: a rank that is only now starting finds nobody, and exits
        _send(list(self.ranks.values()), signal.SIGKILL)
        self.msrun.kill()
        self.msrun.wait()
        if self.mid_line:
            print(file=sys.stderr)

    def _listen(self, seconds: float) -> Note | None:
        """Passes on what the ranks say, until one says how the run ended."""
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0 and select.select([self.socket], [], [], left)[0]:
            if not (packet := self.socket.recv(MESSAGE_BYTES)):
                break
            message: dict[str, Any] = json.loads(packet)
            if message["kind"] == "hello":
                with contextlib.suppress(psutil.NoSuchProcess):
                    self.ranks[message["name"]] = psutil.Process(message["pid"])
            elif message["kind"] == "log":
                log.log(message["level"], "%s", message["text"])
            elif message["kind"] == "bar":
                print(message["text"], end="", file=sys.stderr, flush=True)
                self.mid_line = not message["text"].endswith(("\n", "\r"))
            else:
                return message
        return None

    def _death(self) -> Note | None:
        """Ranks never exit by themselves. msrun collects the first that dies, and then kills the rest."""
        dead = [name for name, process in self.ranks.items() if not process.is_running()]
        dead += [name for name, process in self.ranks.items() if _is_zombie(process)]
        dead += ["msrun"] * (self.msrun.poll() is not None)
        if not dead:
            return None
        path = self.logs / f"{dead[0]}.log"
        last_words = "".join(path.read_text(errors="replace").splitlines(True)[-15:]).strip()
        cause = f"{path} ends:\n{last_words}\n" if last_words else "It was killed, perhaps for lack of memory. "
        name = dead[0].replace("worker_", "Rank ")
        return {"kind": "crash", "text": f"{name} died, so all ranks were stopped. {cause}The same command resumes."}


def _is_zombie(process: psutil.Process) -> bool:
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _send(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
