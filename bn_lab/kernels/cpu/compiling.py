"""How kernels are compiled: on first use, and into a cache on disk where there can be one."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from llvmlite.binding import add_symbol
from numba import types
from numba.core.ccallback import CFunc
from numba.extending import register_jitable

from bn_lab.core import formats, moments
from bn_lab.kernels import precision

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True}
inlined = register_jitable(forceinline=True, no_cfunc_wrapper=True, **_OPTIONS)

_functions: list[CFunc] = []  # their machine code lives as long as they do


def c_function(function: Callable[..., Any], signature: Any, variant: str = "") -> int:
    """Compile a function, or load it from the cache, and return its address."""
    # Numba names cache files after the function and notices changes only in its own file. A name
    # per variant also keeps processes that compile at once from overwriting each other's.
    function.__qualname__ = f"{function.__name__}_{variant}_{_source_digest()}"
    fresh = partial(CFunc, function, (signature.args, signature.return_type), {}, _OPTIONS)
    compiling = fresh()
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        compiling.enable_caching()
    try:
        compiling.compile()
    except Exception:  # a damaged cache can raise anything; any other fault comes again below
        with suppress(OSError):
            compiling._cache.flush()  # so that the next process writes it anew
        compiling = fresh()
        compiling.compile()
        _say_that_the_cache_failed()
    _functions.append(compiling)
    return compiling.address


@cache
def _say_that_the_cache_failed() -> None:
    warnings.warn(
        "Numba's cache is damaged or full, so bn_lab's kernels were compiled anew. "
        "NUMBA_CACHE_DIR moves the cache.",
        stacklevel=2,
    )


def compiled(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile a helper once and have callers link to it. Numba would compile it again in each."""

    def link(function: Callable[..., Any]) -> Any:
        symbol = f"bn_lab_{function.__name__}"
        add_symbol(symbol, c_function(function, signature))
        return types.ExternalFunction(symbol, signature)

    return link


@cache
def _source_digest() -> str:
    shared = [Path(str(module.__file__)) for module in (formats, moments, precision)]
    paths = [*sorted(Path(__file__).parent.glob("*.py")), *shared]
    return sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]
