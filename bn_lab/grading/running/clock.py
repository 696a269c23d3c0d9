"""A limit on the processor time of a learner's own work. A busy machine costs them nothing."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType

from bn_lab.grading.running.frames import is_drawing, is_loading

_TICK_SECONDS = 0.05
# Elsewhere the page, or the process that started this one, stops what runs too long.
_HAS_TIMER = sys.platform not in ("win32", "emscripten")


class OutOfTime(BaseException):
    """Not an Exception, so that a learner's ``except Exception`` does not swallow it."""


class Clock:
    """Limits may be nested, and then only the innermost runs down."""

    def __init__(self, pulse: Callable[[], None] = lambda: None) -> None:
        """``pulse`` is called as a limit starts, and while the clock stands for a library."""
        self._pulse = pulse
        self._seconds_left: list[float] = []
        self._last_tick = 0.0

    @contextmanager
    def limit(self, seconds: float, drawing_share: float = 1) -> Iterator[None]:
        """Only ``drawing_share`` of the time that plots take is counted."""
        self._pulse()
        if not _HAS_TIMER or threading.current_thread() is not threading.main_thread():
            yield
            return
        self._seconds_left.append(seconds)
        self._last_tick = time.thread_time()
        handler = signal.signal(signal.SIGPROF, partial(self._tick, drawing_share))
        signal.siginterrupt(signal.SIGPROF, False)
        timer = signal.setitimer(signal.ITIMER_PROF, _TICK_SECONDS, _TICK_SECONDS)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, *timer)
            signal.signal(signal.SIGPROF, handler)
            self._seconds_left.pop()

    def _tick(self, drawing_share: float, _signal: int, frame: FrameType | None) -> None:
        now = time.thread_time()
        spent, self._last_tick = now - self._last_tick, now
        if is_loading(frame):
            self._pulse()
        elif self._seconds_left:
            share = drawing_share if is_drawing(frame) else 1
            self._seconds_left[-1] -= spent * share
            if self._seconds_left[-1] < 0:
                raise OutOfTime
            if share < 1:
                self._pulse()
