"""How the launchers of several hosts keep in touch: each rewrites one small file in the output folder.

A file counts only once it has been seen to change. So an earlier run's files mean nothing, no clocks need
agree, and meeting at all proves that the hosts share the folder.
"""

import contextlib
import json
import logging
import time
from pathlib import Path
from typing import Any

from ..atomic import writing
from ..errors import UserError
from .cluster import Cluster
from .run_folder import differences

log = logging.getLogger(__name__)

MEETING_SECONDS = 900  # for every host's command to be started
SILENT_SECONDS = 120  # after which a host counts as lost; network disks may show a change a minute late

Note = dict[str, Any]


class Board:
    def __init__(self, folder: Path, cluster: Cluster) -> None:
        self.folder, self.cluster = folder, cluster
        self.others = [index for index in range(len(cluster.hosts)) if index != cluster.index]
        self._own: Note = {}
        self._notes = {index: self._read(index) for index in self.others}
        self._heard_at: dict[int, float] = {}

    def meet(self, terms: dict[str, Any], port: int) -> int:
        """Waits for all hosts, which must bring the same `terms`. Returns the first host's port."""
        self._own, started = {"terms": terms, "port": port}, time.monotonic()
        if self.others:
            log.info("Waiting for %s to run the same command, on a disk that is shared", self._missing())
        while not (outcome := self.exchange()) and self._missing():
            if time.monotonic() - started > MEETING_SECONDS:
                raise UserError(
                    f"{self.folder}: no sign of {self._missing()}. Run the same command on every host, with "
                    "an --output_dir on a disk that they all share."
                )
            time.sleep(0.5)
        for index in self._heard_at:
            if found := differences(self._notes[index].get("terms", terms), terms):
                name = self.cluster.hosts[index].name
                raise UserError(f"The run on {name} differs in {found}. Run the same command on every host.")
        if outcome:
            raise UserError(outcome["text"])
        return self._notes[0]["port"] if self.cluster.index else port

    def exchange(self) -> Note | None:
        """Shows that this host is alive, and returns how the run ended on another, if it has."""
        self._write()
        for index in self.others:
            if (note := self._read(index)) and note != self._notes[index]:
                self._notes[index], self._heard_at[index] = note, time.monotonic()
        for index, heard_at in self._heard_at.items():
            name = self.cluster.hosts[index].name
            if outcome := self._notes[index].get("outcome"):
                return outcome | {"text": f"On {name}: {outcome['text']}"}
            if time.monotonic() - heard_at > SILENT_SECONDS:
                raise UserError(f"{name} has stopped answering. Once it is back, the same command resumes.")
        return None

    def leave(self, outcome: Note) -> None:
        self._own["outcome"] = outcome
        with contextlib.suppress(UserError):  # the others will notice the silence
            self._write()

    def _missing(self) -> str:
        return ", ".join(self.cluster.hosts[index].name for index in self.others if index not in self._heard_at)

    def _write(self) -> None:
        path = self.folder / f"host_{self.cluster.index}.json"
        if self.others:
            with writing(path):  # in place: a network disk is slow to notice a renamed file
                path.write_text(json.dumps(self._own | {"written": time.time()}))

    def _read(self, index: int) -> Note:
        try:
            return json.loads((self.folder / f"host_{index}.json").read_text())
        except (OSError, ValueError):  # not there yet, or half written
            return {}
