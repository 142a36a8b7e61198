"""Claims a run's folder, and carries the run out here or hands it to ranks."""

import json
import logging
import os
from dataclasses import replace
from pathlib import Path

from ..config import Settings
from ..data.files import Source
from ..errors import UserError
from ..training.cluster import Cluster
from ..training.devices import find_device
from ..training.launch import Launch
from ..training.run_folder import RunFolder
from .run import Run
from .start import STAGES, start

log = logging.getLogger(__name__)

_WORKER = f"{__package__}.worker"


def run(settings: Settings) -> tuple[Path, dict[str, float]] | None:
    """Returns the output folder and its metrics, or None after a dry run.

    An unfinished run resumes; a finished one is left alone. For several devices, this process checks
    everything, holds the folder and watches the ranks, which each make a `Run`.
    """
    if "MS_ROLE" in os.environ:
        raise UserError("This command starts msrun itself. Run it directly, with --device_num.")
    cluster = Cluster.of(settings)
    settings = replace(settings, device_num=cluster.size, device_id=cluster.here.devices[0])
    if settings.dry_run:
        print(_plan(settings, cluster))
        return None
    device = find_device(settings, cluster.here.devices)
    begun = start(settings)
    folder = RunFolder(settings.output_dir, begun.identity())
    with folder.claim(cluster.index):
        if folder.finished:
            log.info("This run has finished before; its results are in %s", folder.path)
            return folder.path, folder.metrics()
        log.info("Writing to %s", folder.path)
        if cluster.size == 1:
            return folder.path, Run(begun, folder).finish()
        del begun  # each rank reads the data for itself
        return folder.path, Launch(replace(settings, device_target=device), cluster, folder, _WORKER).run()


def _plan(settings: Settings, cluster: Cluster) -> str:
    for pattern in filter(None, (getattr(settings, f"{stage}_file") for stage in STAGES)):
        Source(pattern).paths()  # it must exist, but reading it may take hours
    if settings.device_target == "auto":
        settings = replace(settings, device_target=find_device(settings))
    lines = [f"{host.name}: {settings.device_target} {', '.join(map(str, host.devices))}" for host in cluster.hosts]
    if cluster.size == 1:
        return f"{lines[0]}\nOne process would run {settings.task} with {json.dumps(settings.in_use())}"
    folder = RunFolder(settings.output_dir or f"output/{settings.task}-<hash>", {})
    launch = Launch(settings, cluster, folder, _WORKER)
    return "\n".join([*lines, f"{cluster.size} ranks in all; {cluster.here.name} would run:", launch.describe()])
