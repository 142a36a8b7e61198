"""Starts this host's ranks through msrun: the command, its environment, and the meeting with other hosts."""

import contextlib
import json
import logging
import os
import shlex
import shutil
import signal
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..atomic import writing
from ..config import Settings
from ..errors import Interrupted, UserError
from .board import Board, Note
from .cluster import Cluster
from .devices import usable_cores
from .job import STOPPED, Job
from .run_folder import RunFolder

log = logging.getLogger(__name__)

_VISIBLE_DEVICES = {"Ascend": "ASCEND_RT_VISIBLE_DEVICES", "GPU": "CUDA_VISIBLE_DEVICES"}
# Launchers notice a lost rank themselves, so a rank may wait long for one that compiles, saves or scores.
_LEAST_TIMEOUTS = {"MS_CPU_COMM_OP_TIMEOUT": 7200, "HCCL_CONNECT_TIMEOUT": 1800}  # seconds; else 30 and 600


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
            outcome: Note = {"kind": "interrupted", "text": STOPPED, "signal": signal.SIGINT}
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

    def _start(self, port: int) -> Job:
        environment = os.environ | self._environment()
        environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        environment.pop("RANK_TABLE_FILE", None)  # it would make MindSpore renumber the devices
        msrun = [sys.executable, "-m", "mindspore.parallel.cluster.run"]  # the one of this environment
        return Job([*msrun, *self._arguments(port)], environment, self.logs, len(self.cluster.here.devices))

    def _arguments(self, port: int | str) -> list[str]:
        cluster, defaults = self.cluster, asdict(Settings(self.settings.task)) | {"task": None}
        job = {
            "settings": {name: value for name, value in asdict(self.settings).items() if value != defaults[name]},
            "folder": str(self.folder.path),
            "host": cluster.index,
            "hosts": len(cluster.hosts),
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


def _python() -> str:
    """msrun takes no path to an interpreter, only one of two names to look up."""
    for name in "python", "python3":
        if Path(sys.executable).with_name(name).resolve() == Path(sys.executable).resolve():
            return name
    raise UserError(f"msrun cannot start {sys.executable} by that name. Run from a virtual environment.")
