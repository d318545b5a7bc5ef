"""Waiting for a server: always bounded, always shown, and ended at once by Ctrl-C."""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from typing import Any

from tqdm import tqdm

from opik_verify_nb.evidence.errors import VerifyError

SETTLE_SECONDS = 90.0
FIRST_POLL_SECONDS, LONGEST_POLL_SECONDS = 2.0, 15.0
# A shorter wait would be over before anyone had read about it.
SHOWN_AFTER_SECONDS = 2.0
READ_ATTEMPTS = 3


class ShortRead(VerifyError):
    """Replies that do not add up to the server's own totals, as while it rebuilds a cache."""


def read_whole[T](read: Callable[[], T]) -> T:
    """Repeat a read that came short. One that met a change of cache is whole the next time."""
    for _ in range(READ_ATTEMPTS - 1):
        with suppress(ShortRead):
            return read()
    return read()


def wait_until_settled[T](
    read: Callable[[], T], pending: Callable[[T], str | None], *, seconds: float | None = None
) -> tuple[T, str | None]:
    """Read again and again, at growing intervals, until nothing is pending or time is up.

    Args:
        read: Reads the server afresh.
        pending: What a reading still waits for, such as `Langfuse's scores for run-7`, or None.
        seconds: The longest wait, if shorter than `SETTLE_SECONDS`.

    Returns:
        The last reading, and what it still waits for: None if it has settled.
    """
    found = read_whole(read)
    limit = SETTLE_SECONDS if seconds is None else min(seconds, SETTLE_SECONDS)
    deadline, interval = time.monotonic() + limit, FIRST_POLL_SECONDS
    while (awaited := pending(found)) and (left := deadline - time.monotonic()) > 0:
        pause(min(interval, left), f"Waiting for {awaited} (at most {left:.0f} s more)")
        interval = min(2 * interval, LONGEST_POLL_SECONDS)
        with suppress(ShortRead):  # the earlier reading stands, and is still pending
            found = read()
    return found, awaited


def pause(seconds: float, why: str) -> None:
    """Sleep, and say why on stderr: in a line that goes away, or in a log one that stays."""
    shown = seconds >= SHOWN_AFTER_SECONDS
    why = "".join(filter(str.isprintable, why))  # it may hold an experiment's name
    if shown and not _is_watched():
        tqdm.write(why, file=sys.stderr)
    with tqdm(desc=why, bar_format="{desc}", leave=False, disable=not (shown and _is_watched())):
        time.sleep(seconds)


def progress(what: str, total: int, unit: str, after: float | None = None) -> tqdm:
    """A line of text. A notebook's bar would be a widget, and stay in the saved notebook."""
    return tqdm(
        desc=what,
        total=total,
        unit=f" {unit}",
        delay=after or SHOWN_AFTER_SECONDS,
        leave=False,
        disable=not _is_watched(),
    )


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or sys.stderr.isatty()


class Pace:
    """Keeps requests under a limit a minute, which the user's other programs may share."""

    def __init__(self, per_minute: int, why: str):
        self._sent: deque[float] = deque(maxlen=per_minute)
        self._why, self._lock = why, threading.Lock()

    def wait_for_turn(self) -> None:
        with self._lock:
            if len(self._sent) == self._sent.maxlen:
                left = max(self._sent[0] + 60 - time.monotonic(), 0)
                pause(left, f"Waiting {left:.0f} s: {self._why}")
            self._sent.append(time.monotonic())


class Background(Executor):
    """Runs requests side by side. Leaving its `with` block abandons those not yet answered.

    Python does not exit before a `ThreadPoolExecutor`'s threads do, so a stalled server would
    hold up Ctrl-C until the time-out. These threads are daemons.
    """

    def __init__(self, at_once: int):
        self._slots = threading.Semaphore(at_once)
        self._closed = False

    def submit[T](self, work: Callable[..., T], /, *args: Any, **options: Any) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            with self._slots:
                if self._closed:
                    future.cancel()
                    return
                try:
                    future.set_result(work(*args, **options))
                except BaseException as fault:
                    future.set_exception(fault)

        threading.Thread(target=run, name="opik-verify", daemon=True).start()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._closed = True
