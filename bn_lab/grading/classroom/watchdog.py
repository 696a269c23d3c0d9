"""Stopping a worker that its own clock cannot: one that is stuck in compiled code, or waits."""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from subprocess import Popen

import psutil

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 2.0  # so that the worker's own clock comes first, which loses less


class Watchdog:
    """It counts the time that the worker computes or sleeps, but not its turn in the queue."""

    def __init__(self, process: Popen, is_full: Callable[[int], bool]) -> None:
        """``is_full`` tells from a process id whether that one has written too much."""
        self._process, self._is_full = process, is_full
        self._worker = psutil.Process(process.pid)
        self.spent = self._deadline = self._allowance = 0.0
        self.is_waiting_for_us = True
        self.reason: str | None = None  # "time" or "files", if this stopped the worker
        self._ended = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def find_worker(self) -> None:
        """Once it has started. A sandbox puts processes of its own above it."""
        self._worker = [self._worker, *self._worker.children(recursive=True)][-1]

    def allow(self, seconds: float | None = None) -> None:
        """Start counting anew. Without ``seconds``, up to the same limit."""
        self._allowance = self._allowance if seconds is None else seconds + _GRACE_SECONDS
        self._deadline = self.spent + self._allowance

    def stop(self) -> None:
        self._ended.set()
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                if hasattr(os, "killpg"):
                    os.killpg(self._process.pid, signal.SIGKILL)
                else:
                    self._process.kill()

    def _watch(self) -> None:
        computed = 0.0
        while not self._ended.wait(_POLL_SECONDS):
            with suppress(psutil.Error, OSError):  # it has ended, which its supervisor will see
                before, computed = computed, sum(self._worker.cpu_times()[:2])
                idle = self._worker.status() in (psutil.STATUS_SLEEPING, psutil.STATUS_STOPPED)
                if not self.is_waiting_for_us:
                    self.spent += max(computed - before, _POLL_SECONDS * idle)
                if self.spent > self._deadline:
                    self.reason = "time"
                elif self._is_full(self._worker.pid):
                    self.reason = "files"
            if self.reason:
                self.stop()
