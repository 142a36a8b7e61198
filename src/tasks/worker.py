"""What msrun starts, as each rank and as its scheduler. The one argument is the launcher's job, in JSON."""

import json
import os
import signal
import sys
from typing import Any

from ..config import Settings
from ..training.tether import Tether


def main() -> None:
    job = json.loads(sys.argv[1])
    if os.environ["MS_ROLE"] == "MS_WORKER":
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        rank = int(os.environ["MS_NODE_ID"])
        tether = Tether(f"worker_{rank}")
        tether.serve(lambda: _work(job, tether, rank == 0), rank == 0)
    elif job["host"] == 0:  # where hosts share a machine, msrun starts a scheduler for each
        Tether("scheduler").serve(_schedule, False)


def _work(job: dict[str, Any], tether: Tether, leads: bool) -> dict[str, float]:
    from ..training.ranks import Group
    from ..training.run_folder import RunFolder
    from ..training.shared_memory import AVAILABLE, Neighbours
    from .run import Run
    from .start import start

    begun = start(Settings(**job["settings"]))  # in silence: the launcher has said all this
    if leads:
        tether.take_console(job["terminal"])

    def join(kernels: Any) -> Group:
        return Neighbours() if job["hosts"] == 1 and kernels.use_host_memory and AVAILABLE else Group()

    return Run(begun, RunFolder(job["folder"], {}), join).finish()


def _schedule() -> None:
    import mindspore as ms
    from mindspore import communication

    ms.set_device("CPU")  # it only introduces the ranks to each other
    communication.init()
