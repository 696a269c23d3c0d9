"""The process that runs a student's code. It asks the supervisor for inputs and for verdicts."""

import os
import sys
from pathlib import Path
from typing import Any

from bn_lab.grading.classroom import wire
from bn_lab.grading.results import Result
from bn_lab.grading.running.attempts import Arguments, Attempt
from bn_lab.grading.running.clock import Clock
from bn_lab.grading.running.notebook import Cell, Notebook, Problem

_MOST_OPEN_FILES = 256
_MAPPED_BYTES = 2**33  # large libraries map far more than they use


class _Supervisor:
    """A `running.notebook.Examiner` at the other end of two pipes."""

    def __init__(self) -> None:
        self._replies, self._requests = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")

    def ask(self, *request: Any) -> Any:
        self.send(wire.dumps(list(request)))
        if not (line := self._replies.readline()):
            os._exit(0)  # nobody is left to listen
        if isinstance(reply := wire.loads(line), str):
            raise ValueError(reply)
        return reply

    def send(self, line: bytes) -> None:
        self._requests.write(line)
        self._requests.flush()

    def may_begin(self, step: str, seconds: float) -> bool:
        return self.ask("may_begin", step, seconds)

    def inputs(self, exercise: str) -> tuple[list[list[Arguments]], float]:
        return self.ask("inputs", exercise)

    def judge(self, exercise: str, rounds: list[list[Attempt]] | None) -> Result:
        fields = None if rounds is None else [[vars(one) for one in each] for each in rounds]
        return Result(**self.ask("judge", exercise, fields))

    def note(self, problem: Problem) -> None:
        self.ask("note", *problem)

    def note_functions(self, names: list[str]) -> None:
        self.ask("note_functions", *names)


def main() -> None:
    supervisor = _Supervisor()
    job, home = supervisor.ask("job"), Path.cwd()
    for name, data in job["files"].items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_bytes(data)
    (home / "cells").mkdir()
    (work := home / "work").mkdir(exist_ok=True)
    os.chdir(work)
    sys.path.insert(0, str(work))
    _limit(job["memory_bytes"], job["file_bytes"])
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)

    clock = Clock(pulse=lambda: supervisor.send(wire.PULSE))
    notebook = Notebook(job["exercises"], supervisor, home / "cells", clock)
    if job["is_script"]:
        notebook.module.__file__ = str(work / "script.py")
    notebook.run([Cell(*cell) for cell in job["cells"]], job["seconds"])
    supervisor.ask("done")


def _limit(memory_bytes: int, file_bytes: int) -> None:
    if sys.platform == "linux":
        import resource

        for kind, limit in {
            resource.RLIMIT_DATA: memory_bytes,
            resource.RLIMIT_AS: memory_bytes + _MAPPED_BYTES,
            resource.RLIMIT_FSIZE: file_bytes,
            resource.RLIMIT_NOFILE: _MOST_OPEN_FILES,
            resource.RLIMIT_CORE: 0,
        }.items():
            _, ceiling = resource.getrlimit(kind)
            resource.setrlimit(kind, (limit if ceiling < 0 else min(limit, ceiling),) * 2)


if __name__ == "__main__":
    main()
