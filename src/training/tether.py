"""A rank's tie to its launcher: it speaks through it, and does not outlive it. Nothing here is slow to import."""

import ctypes
import io
import json
import logging
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from tqdm import tqdm

from ..errors import Interrupted, UserError

MESSAGE_BYTES = 2**17
_MESSAGE_CHARACTERS = 10_000  # JSON spells one in 12 bytes at most
_PR_SET_PDEATHSIG = 1
_LIBC = ctypes.CDLL(None)


def die_with_parent() -> None:
    """Linux does the killing, so it works even inside a collective, and after a `kill -9`."""
    _LIBC.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


class Tether:
    """The launcher's socket is the standard input of all its ranks. One packet is one JSON message."""

    def __init__(self, name: str) -> None:
        self.name, self._socket = name, socket.socket(fileno=os.dup(0))
        die_with_parent()
        self.send("hello", name=name, pid=os.getpid())  # raises if the launcher has gone already

    def send(self, kind: str, text: str = "", **details: Any) -> None:
        self._socket.send(json.dumps({"kind": kind, "text": text[-_MESSAGE_CHARACTERS:], **details}).encode())

    def take_console(self, columns: int) -> None:
        """From now on the launcher shows this rank's log and bars. `columns` is 0 if it has no terminal."""
        sys.stderr = _Screen(self, columns > 0)
        if columns:
            os.environ |= {"COLUMNS": str(columns), "LINES": "24"}  # where tqdm looks for a size
        logger = logging.getLogger(__name__.partition(".")[0])
        logger.handlers, logger.propagate = [_Relay(self)], False
        logger.setLevel(logging.INFO)

    def serve(self, work: Callable[[], Any], leads: bool) -> NoReturn:
        """Reports how `work` ends, and waits to be killed: to exit would break other ranks' collectives."""
        try:
            result = work()
            if leads:
                self.send("done", result=result)
        except UserError as error:
            self.send("mistake", str(error))
        except Interrupted as stop:
            if leads:
                self.send("interrupted", str(stop), signal=stop.signal_number)
        except Exception:
            failure = f"{traceback.format_exc()}{self.name.replace('worker_', 'Rank ')} failed, as shown above."
            print(failure, flush=True)
            self.send("crash", f"All ranks were stopped.\n{failure}")
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        while True:
            signal.pause()


class _Screen(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, tether: Tether, terminal: bool) -> None:
        self.tether, self.terminal = tether, terminal

    def isatty(self) -> bool:
        return self.terminal

    def write(self, text: str) -> int:
        if text:
            self.tether.send("bar", text)
        return len(text)


class _Relay(logging.Handler):
    def __init__(self, tether: Tether) -> None:
        super().__init__()
        self.tether = tether

    def emit(self, record: logging.LogRecord) -> None:
        with tqdm.external_write_mode(sys.stderr):
            self.tether.send("log", record.getMessage(), level=record.levelno)
