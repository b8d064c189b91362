"""The decorators that compile functions with Numba, and the disk cache of their machine code."""

import contextlib
import functools
import zlib
from collections.abc import Callable
from importlib import resources
from typing import Any, cast, override

import numba
from numba.core import config, event
lazy from numba.core.caching import FunctionCache

from fuzzytx import events
from fuzzytx._version import __version__

JIT_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
    "no_cfunc_wrapper": True,
    # Kernels allocate nothing, so they need no reference counting, which is slow to compile and to run.
    "_nrt": False,
}
# Level 3 takes a second longer to compile, and its code is no faster.
_MAX_OPTIMIZATION_LEVEL = 2
# The modules whose code or constants are compiled into kernels of other modules.
_INLINED_MODULES = (
    "boosting/smooth/terms",
    "core/jit/compiler",
    "core/leaf_kernels",
    "core/kernels",
    "core/isotonic",
    "core/jit/intrinsics",
    "losses/classification",
    "losses/regression",
    "losses/protocol",
)

_uncached_kernels: set[Any] = set()


@functools.cache
def _build_cache_class() -> Any:
    """Return a subclass of Numba's disk cache that loads faster, and tolerates stale, corrupt and unwritable files.

    It depends on Numba's private interfaces, so it is built at first use, where `kernel` can catch a failure.
    """

    class KernelCache(FunctionCache):  # type: ignore[misc]
        """Stores each kernel with a stamp of what it was compiled from, and loads it only if the stamp matches.

        Numba's index is not proof of that. It is written before the machine code, whose file names are reused, so
        after a failed or concurrent write it refers to the code of an older release or of another signature.
        """

        def __init__(self, function: Callable[..., Any]) -> None:
            super().__init__(function)
            # Computed on import, because an upgrade may replace the files before this process compiles the kernel.
            source_hashes = self._impl.locator.get_source_stamp(), _hash_inlined_modules()
            self._source_stamp = __version__, numba.__version__, source_hashes

        @override
        def load_overload(self, signature: Any, context: Any) -> Any:
            # The base method first imports all of Numba's library: a third of a second that only compiling needs.
            try:
                key = self._index_key(signature, context.codegen())
                entry = self._cache_file.load(key)
                if entry is None or entry[:2] != (key, self._source_stamp):
                    return None
                return self._impl.rebuild(context, entry[2])
            except Exception:
                # A corrupt file can raise any exception while unpickling. Clear its index, or saving would fail too.
                with contextlib.suppress(Exception):
                    self.flush()
                return None

        @override
        def save_overload(self, signature: Any, compiled: Any) -> None:
            try:
                if self._impl.check_cachable(compiled):
                    self._impl.locator.ensure_cache_path()
                    key = self._index_key(signature, compiled.codegen)
                    self._cache_file.save(key, (key, self._source_stamp, self._impl.reduce(compiled)))
            except Exception:
                # A failed write, such as on a full disk, only makes the next run compile again.
                _warn_of_unwritable_cache()

    return KernelCache


@functools.cache
def _hash_inlined_modules() -> int:
    sources = (resources.files("fuzzytx") / f"{name}.py" for name in _INLINED_MODULES)
    return zlib.crc32(b"".join(source.read_bytes() for source in sources))


@functools.cache
def _warn_of_unwritable_cache() -> None:
    # Logged once per process, so it bypasses `events.suppress_warnings`.
    events.logger.warning(
        "the compile cache cannot be written, so every run compiles again. "
        "Set NUMBA_CACHE_DIR to a writable directory with free space."
    )


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Decorate a function that Python calls, so that it is compiled at first use and cached on disk."""
    dispatcher = numba.njit(**JIT_OPTIONS)(function)
    try:
        dispatcher._cache = _build_cache_class()(function)
    except Exception:
        # No cache directory is writable, or Numba's cache interface has changed.
        _uncached_kernels.add(dispatcher)
    return cast(Function, dispatcher)


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Decorate a function that only kernels call, so that it is compiled without a Python wrapper."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **JIT_OPTIONS)(function))


class _CompilationListener(event.Listener):  # type: ignore[misc]
    """Shows a progress indicator and caps the optimization level while Numba compiles a kernel of this package."""

    def __init__(self) -> None:
        self._nesting_depth = 0
        self._exit_stack = contextlib.ExitStack()

    @override
    def on_start(self, start_event: Any) -> None:
        self._nesting_depth += 1
        dispatcher = start_event.data["dispatcher"]
        if self._nesting_depth == 1 and str(dispatcher.py_func.__module__).startswith("fuzzytx."):
            label = "Compiling for this machine"
            if dispatcher in _uncached_kernels:
                _warn_of_unwritable_cache()
            else:
                label += "; later runs skip this"
            self._exit_stack.enter_context(events.track_progress(label))
            self._exit_stack.callback(setattr, config, "OPT", config.OPT)
            config.OPT = type(config.OPT)(min(_MAX_OPTIMIZATION_LEVEL, config.OPT))

    @override
    def on_end(self, _end_event: Any) -> None:
        self._nesting_depth -= 1
        if not self._nesting_depth:
            self._exit_stack.close()


event.register("numba:compile", _CompilationListener())
