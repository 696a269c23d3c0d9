"""IPython's syntax, by IPython itself. It is loaded only for a cell that has some."""

import re
import shlex
from pathlib import Path
from types import ModuleType
from typing import Any

from bn_lab.grading.running.statements import is_python

# A magic, a shell command, a request for help, a pasted prompt, or a cell that is all indented.
_SYNTAX = re.compile(r"^\s*([%!?]|>>>|In \[)|=\s*[%!]|\?$|\A\s*^[ \t]+\S", re.MULTILINE)


def needs_shell(source: str) -> bool:
    return "get_ipython" in source or (bool(_SYNTAX.search(source)) and not is_python(source))


def shell_for(module: ModuleType) -> Any:
    """A shell whose magics work on the module's names."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    class Shell(InteractiveShell):
        def system(self, cmd: str) -> None:  # type: ignore[override]
            """Checking a file must not install or delete anything. So only mkdir has an effect."""
            program, *arguments = shlex.split(self.var_expand(cmd, depth=1)) or [""]
            for name in arguments if program == "mkdir" else ():
                if not name.startswith("-"):
                    Path(name).mkdir(parents=True, exist_ok=True)

        def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> list[str]:
            return []

        def enable_gui(self, gui: str | None = None) -> None:
            """%matplotlib asks for a window."""

        def init_virtualenv(self) -> None:
            pass

        def run_line_magic(self, magic_name: str, line: str, _stack_depth: int = 1) -> Any:
            return super().run_line_magic(magic_name, _once(magic_name, line), _stack_depth + 1)

        def run_cell_magic(self, magic_name: str, line: str, cell: str) -> Any:
            return super().run_cell_magic(magic_name, _once(magic_name, line), cell)

    config = Config(
        {"HistoryManager": {"enabled": False}, "InteractiveShell": {"colors": "nocolor"}}
    )
    InteractiveShell.clear_instance()
    return Shell.instance(config=config, user_module=module, user_ns=vars(module))


def _once(magic: str, line: str) -> str:
    """Nobody reads the timing, so %timeit need not repeat for seconds."""
    return f"-n1 -r1 {line}" if magic == "timeit" else line
