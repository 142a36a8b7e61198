"""The person at the terminal: progress bars for them, and Ctrl-C from them."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm


def progress_bar(shown: bool, **options: Any) -> tqdm:
    """A log file keeps every redraw, so there it is drawn once a minute."""
    seconds = 1 if sys.stderr.isatty() else 60
    return tqdm(disable=not shown, mininterval=seconds, miniters=1, **options)


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Lists Ctrl-C and SIGTERM instead of dying of them. A second Ctrl-C acts as usual.

    A second SIGTERM does not: job schedulers and `timeout` send it to a process and again to its group.
    """
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)  # None stands for a handler set outside Python
