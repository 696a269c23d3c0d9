"""Starting a worker: in bubblewrap, as a user without rights, or with only its limits."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bn_lab.grading.classroom.seccomp import system_call_filter

SCRATCH_BYTES = 64 * 2**20
_PACKAGE = Path(__file__).resolve().parents[2]
_ANSWERS = ("_resources", "grading/specs")  # in the package
# The program itself, since the links that lead to it may lie anywhere.
_PYTHON = os.path.realpath(sys.executable)
_WORKER = [_PYTHON, "-B", "-P", "-s", "-m", "bn_lab.grading.classroom.worker"]
_SETTINGS = {
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "USER": "student",  # the sandbox has no list of users to look one up in
    "TRITON_INTERPRET": "1",
    "MPLBACKEND": "agg",
    **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"], "1"),
}
_ON_UBUNTU = (
    "On Ubuntu 24.04 and later, AppArmor denies it the namespaces. Allow them until the next "
    "restart with the command below, or for good as the instructor's guide shows:\n"
    "  sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0"
)


class Confinement:
    """The limits on time and memory, which every worker has."""

    memory_bytes = 2 * 2**30

    @contextmanager
    def start(self) -> Iterator[subprocess.Popen]:
        """A worker in a home folder of its own. The caller must end it."""
        with _scratch() as home:
            inherited = {k: v for k, v in os.environ.items() if not k.startswith("NBGRADER")}
            with _started(_WORKER, cwd=home, env=inherited | _environment(home)) as process:
                yield process

    def is_full(self, pid: int) -> bool:
        return False

    def files_for(self, code: str) -> dict[str, bytes]:
        """What the worker's home folder starts with."""
        return _font_list() if "matplotlib" in code else {}


class Unconfined(Confinement):
    """For one's own code."""


class Sandbox(Confinement):
    """No network, no other processes, a small /tmp, and no files but Python's and the system's."""

    def __init__(self, private: Sequence[Path] = ()) -> None:
        """``private`` folders stay hidden even if they lie inside one that Python needs."""
        if (program := shutil.which("bwrap")) is None:
            raise OSError(
                "bubblewrap is not installed. On Debian or Ubuntu:\n  sudo apt install bubblewrap"
            )
        visible = [Path(name) for name in ("/usr", "/lib", "/lib64", "/etc/ld.so.cache")]
        for prefix in (Path(_PYTHON).parents[1], Path(sys.base_prefix)):
            visible += [prefix / name for name in ("bin", "lib", "lib64", "pyvenv.cfg")]
        visible += [*_libraries(), _PACKAGE]

        self._rules = system_call_filter()
        self._command = [program, "--unshare-all", "--die-with-parent", "--new-session"]
        self._command += ["--cap-drop", "ALL", "--dev", "/dev", "--proc", "/proc"]
        self._command += ["--tmpfs", "/tmp", "--chdir", "/tmp"]
        for path in map(str, dict.fromkeys(visible)):
            self._command += ["--ro-bind-try", path, path]
        for folder in [*private, *(_PACKAGE / name for name in _ANSWERS)]:
            for shown in visible if folder.is_dir() else ():
                if folder.resolve().is_relative_to(shown.resolve()):
                    path = str(shown / folder.resolve().relative_to(shown.resolve()))
                    self._command += ["--tmpfs", path, "--remount-ro", path]
        for path in ("/dev", "/proc", "/"):
            self._command += ["--remount-ro", path]

        with self.start() as trial:
            problem = trial.communicate()[1].decode(errors="replace").strip()
        if trial.returncode:
            denied = re.search("permission|not permitted", problem, re.IGNORECASE)
            raise OSError(
                f"bubblewrap does not work here ({problem})" + f". {_ON_UBUNTU}" * bool(denied)
            )

    @contextmanager
    def start(self) -> Iterator[subprocess.Popen]:
        with os.fdopen(os.memfd_create("rules"), "w+b") as rules:
            self._rules.export_bpf(rules)
            rules.seek(0)
            command = [*self._command, "--seccomp", str(rules.fileno()), *_WORKER]
            with _started(command, env=_environment("/tmp"), pass_fds=[rules.fileno()]) as process:
                yield process

    def is_full(self, pid: int) -> bool:
        # Its /tmp is memory. Bubblewrap before 0.7, as on Ubuntu 22.04, cannot limit that.
        root = Path(f"/proc/{pid}/root")
        inside = not root.samefile("/")
        return inside and shutil.disk_usage(root / "tmp").used > SCRATCH_BYTES


class Nobody(Confinement):
    """For root in a container that forbids namespaces: no rights, no network, and no answers."""

    def __init__(self, private: Sequence[Path]) -> None:
        """``private`` folders are closed to other users for good. The package must lie in one."""
        self._rules = system_call_filter()
        for folder in private:
            folder.chmod(0o700)

    @contextmanager
    def start(self) -> Iterator[subprocess.Popen]:
        import pwd

        nobody, left_out = pwd.getpwnam("nobody"), [Path(name).name for name in _ANSWERS]
        with _scratch() as home:
            copy = Path(home, "packages", _PACKAGE.name)
            shutil.copytree(_PACKAGE, copy, ignore=shutil.ignore_patterns(*left_out))
            for path in [Path(home), *Path(home).rglob("*")]:
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
            with _started(
                _WORKER, cwd=home, env=_environment(home, copy), preexec_fn=self._rules.load,
                user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[],
            ) as process:  # fmt: skip
                yield process


@contextmanager
def _started(command: list[str], **options: Any) -> Iterator[subprocess.Popen]:
    pipes: Any = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    process = subprocess.Popen(command, start_new_session=True, **pipes, **options)
    try:
        yield process
    finally:
        with suppress(BrokenPipeError), process:
            pass


@contextmanager
def _scratch() -> Iterator[str]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        if shutil.disk_usage(home).free < SCRATCH_BYTES:
            raise OSError(f"the temporary folder {tempfile.gettempdir()} is full")
        yield home


def _environment(home: str, package: Path = _PACKAGE) -> dict[str, str]:
    path = os.pathsep.join(map(str, [package.parent, *_libraries()]))
    folders = {"HOME": home, "TMPDIR": home, "MPLCONFIGDIR": f"{home}/matplotlib"}
    return _SETTINGS | folders | {"PYTHONPATH": path}


@cache
def _libraries() -> list[Path]:
    """The folders of installed packages, in the order in which this process searches them."""
    specs = filter(None, map(find_spec, ("numpy", "torch", "numba", "triton")))
    homes = {Path(str(spec.origin)).parents[1] for spec in specs}
    return [Path(each) for each in sys.path if each.endswith("-packages") or Path(each) in homes]


@cache
def _font_list() -> dict[str, bytes]:
    """Matplotlib would spend most of a notebook's time on making this anew."""
    if find_spec("matplotlib") is None:
        return {}
    import matplotlib.font_manager

    lists = Path(matplotlib.get_cachedir()).glob("fontlist-*.json")
    return {f"matplotlib/{path.name}": path.read_bytes() for path in lists}
