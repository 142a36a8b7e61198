"""Starts this host's ranks through msrun, shows what the leader says, and stops them all together.

msrun alone would exit 0 on Ctrl-C, leave its ranks behind when killed, and bury a failure in a log.
So each rank reports to the launcher over a socket (see tether.py), and the first outcome ends the run.
"""

import contextlib
import json
import logging
import os
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import psutil

from ..checkpoint.atomic import writing
from ..config import Settings
from ..errors import Interrupted, UserError
from .board import Board, Note
from .cluster import Cluster
from .console import deferred_signals
from .devices import usable_cores
from .run_folder import RunFolder
from .tether import MESSAGE_BYTES, die_with_parent

log = logging.getLogger(__name__)

_VISIBLE_DEVICES = {"Ascend": "ASCEND_RT_VISIBLE_DEVICES", "GPU": "CUDA_VISIBLE_DEVICES"}
# Launchers notice a lost rank themselves, so a rank may wait long for one that compiles, saves or scores.
_LEAST_TIMEOUTS = {"MS_CPU_COMM_OP_TIMEOUT": 7200, "HCCL_CONNECT_TIMEOUT": 1800}  # seconds; else 30 and 600
_STOPPED = "Stopped. The same command resumes from the last checkpoint."


@dataclass
class Launch:
    settings: Settings  # with the device named
    cluster: Cluster
    folder: RunFolder
    worker: str  # the module whose `main` each rank runs

    def __post_init__(self) -> None:
        # msrun overwrites its logs, so each start gets a folder of its own.
        parent, prefix = self.folder.path / "ranks", f"host_{self.cluster.index}_start_"
        self.logs = parent / f"{prefix}{len([*parent.glob(f'{prefix}*')]) + 1}"

    def describe(self) -> str:
        """What `run` would start, as a shell would spell it."""
        variables = [f"{name}={shlex.quote(value)}" for name, value in self._environment().items()]
        return " ".join([*variables, "msrun", shlex.join(self._arguments(self.settings.port or "<free>"))])

    def run(self) -> Any:
        """Returns what the leader's work returned."""
        board, settings = Board(self.logs.parent, self.cluster), self.settings
        split = {"train_batch_size": settings.train_batch_size, "device_target": settings.device_target}
        terms = self.folder.identity | split | {"hosts": [host.name for host in self.cluster.hosts]}
        with contextlib.ExitStack() as cleanup:
            outcome: Note = {"kind": "interrupted", "text": _STOPPED, "signal": signal.SIGINT}
            try:
                with writing(self.logs):
                    self.logs.mkdir(parents=True, exist_ok=True)
                port = board.meet(terms, 0 if self.cluster.index else self.cluster.free_port(settings.port))
                log.info("Starting %d of %d ranks", len(self.cluster.here.devices), self.cluster.size)
                job = cleanup.enter_context(contextlib.closing(self._start(port)))
                outcome = job.watch(board)
            except UserError as error:
                outcome = {"kind": "mistake", "text": str(error)}
            finally:
                board.leave(outcome)  # before the ranks go, or other hosts would blame their own
        if outcome["kind"] == "interrupted":
            raise Interrupted(outcome["text"], outcome["signal"])
        if outcome["kind"] != "done":
            raise UserError(outcome["text"])
        return outcome["result"]

    def _start(self, port: int) -> "_Job":
        environment = os.environ | self._environment()
        environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        environment.pop("RANK_TABLE_FILE", None)  # it would make MindSpore renumber the devices
        msrun = [sys.executable, "-m", "mindspore.parallel.cluster.run"]  # the one of this environment
        return _Job([*msrun, *self._arguments(port)], environment, self.logs, self.cluster)

    def _arguments(self, port: int | str) -> list[str]:
        cluster, defaults = self.cluster, asdict(Settings(self.settings.task)) | {"task": None}
        job = {
            "settings": {name: value for name, value in asdict(self.settings).items() if value != defaults[name]},
            "folder": str(self.folder.path),
            "host": cluster.index,
            "terminal": sys.stderr.isatty() and shutil.get_terminal_size().columns,
        }
        # Where the package lies takes the place of the working folder, which may have a src of its own.
        root = str(Path(__file__).resolve().parents[2])
        options = {
            "worker_num": cluster.size,
            "local_worker_num": len(cluster.here.devices),
            "node_rank": cluster.index,
            "master_addr": cluster.meeting_address,
            "master_port": port,
            "cluster_time_out": 3600,
            "join": True,
            "tail_worker_log": cluster.size,  # no such rank, so none
            "log_dir": self.logs,
        }
        code = f"import sys; sys.path[0] = {root!r}; from {self.worker} import main; main()"
        return [*(f"--{name}={value}" for name, value in options.items()), _python(), "-c", code, json.dumps(job)]

    def _environment(self) -> dict[str, str]:
        here = self.cluster.here
        cores = int(os.environ.get("NUMBA_NUM_THREADS") or usable_cores())
        threads = str(max(1, cores // len(here.devices)))
        environment = {name: str(max(int(os.environ.get(name, 0)), least)) for name, least in _LEAST_TIMEOUTS.items()}
        environment |= {f"{library}_NUM_THREADS": threads for library in ("NUMBA", "OMP", "RAYON")}
        environment["MS_WORKER_IP"] = here.address
        if self.cluster.size <= 16:  # seconds between tries to meet; many ranks would swamp the scheduler
            environment |= {"MS_RETRY_INTERVAL_LOWER": "1", "MS_RETRY_INTERVAL_UPPER": "2"}
        if name := _VISIBLE_DEVICES.get(self.settings.device_target):  # a host's nth rank takes its nth
            allowed = os.environ.get(name, "").split(",")
            chosen = [allowed[i] if any(allowed) and i < len(allowed) else str(i) for i in here.devices]
            environment[name] = ",".join(chosen)
        return environment


class _Job:
    """msrun, its scheduler and its ranks on this host."""

    def __init__(self, command: list[str], environment: dict[str, str], logs: Path, cluster: Cluster) -> None:
        self.logs, self.rank_count = logs, len(cluster.here.devices)
        self.ranks: dict[str, psutil.Process] = {}  # by the name of their log, the scheduler among them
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
            outcome = {"kind": "interrupted", "text": _STOPPED}
        return outcome | ({"signal": signals[0]} if signals else {})

    def close(self) -> None:
        self.socket.close()  # first: a rank that is only now starting finds nobody, and exits
        _send(list(self.ranks.values()), signal.SIGKILL)
        self.msrun.kill()
        self.msrun.wait()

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


def _python() -> str:
    """msrun takes no path to an interpreter, only one of two names to look up."""
    for name in "python", "python3":
        if Path(sys.executable).with_name(name).resolve() == Path(sys.executable).resolve():
            return name
    raise UserError(f"msrun cannot start {sys.executable} by that name. Run from a virtual environment.")
