import ast
import importlib
import os
import resource
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import fuzzytx
from fuzzytx.core.jit import compiler

# The addend is compiled in as a constant, and is not part of the source, like a constant of another module.
PROGRAM = """
import sys
import fuzzytx._version
fuzzytx._version.__version__, addend, value = sys.argv[1:]
from fuzzytx.core.jit.compiler import kernel
ADDEND = int(addend)

@kernel
def add_constant(x):
    return x + ADDEND

print(add_constant(float(value) if "." in value else int(value)), len(add_constant.stats.cache_hits))
"""
# Large enough for a cache's index, but not for its machine code.
FILE_SIZE_LIMIT = 2048


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (FILE_SIZE_LIMIT, FILE_SIZE_LIMIT))


@pytest.fixture
def run_kernel(tmp_path):
    """A function that runs program.py in a new process, and returns its result, its cache hit count and stderr."""
    (tmp_path / "program.py").write_text(PROGRAM)

    def run_program(value="1", version="1.0", addend=1, **keywords):
        process = subprocess.run(
            [sys.executable, tmp_path / "program.py", version, str(addend), value],
            env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")},
            capture_output=True,
            text=True,
            check=True,
            **keywords,
        )
        result, hit_count = process.stdout.split()
        return result, int(hit_count), process.stderr

    return run_program


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_corrupt_cache_file_is_rebuilt(run_kernel, tmp_path, pattern):
    run_kernel()
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(b"")
    assert run_kernel() == ("2", 0, "")
    assert run_kernel() == ("2", 1, "")


def test_failed_write_is_reported_and_does_not_revive_stale_code(run_kernel, tmp_path):
    run_kernel()
    (tmp_path / "program.py").write_text(PROGRAM.replace("x + ADDEND", "x + 10 * ADDEND"))
    result, _, stderr = run_kernel(preexec_fn=limit_file_size)
    assert result == "11"
    assert stderr.count("NUMBA_CACHE_DIR") == 1
    assert run_kernel() == ("11", 0, "")


def test_upgrade_invalidates_kernel_with_unchanged_source(run_kernel):
    run_kernel()
    assert run_kernel(version="1.1", addend=5) == ("6", 0, "")


def test_code_of_another_signature_is_not_loaded(run_kernel, tmp_path):
    """Two processes that save different signatures at once choose the same file name."""
    run_kernel("1")
    run_kernel("1.5")
    integer_path, float_path = sorted(tmp_path.rglob("*.nbc"))
    float_path.write_bytes(integer_path.read_bytes())
    assert run_kernel("1.5") == ("2.5", 0, "")


def iter_inlined_modules(path):
    """Yield each other module of the package from which the compiled functions in `path` use an imported name."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    compiled_names = {
        node.id
        for function in tree.body
        if {"kernel", "subroutine"} & set(map(ast.unparse, getattr(function, "decorator_list", [])))
        for statement in function.body
        for node in ast.walk(statement)
        if isinstance(node, ast.Name)
    }
    for statement in tree.body:
        if isinstance(statement, ast.ImportFrom) and statement.module.startswith("fuzzytx"):
            for alias in statement.names:
                if (alias.asname or alias.name) in compiled_names:
                    value = getattr(importlib.import_module(statement.module), alias.name)
                    yield getattr(value, "__module__", None) or getattr(value, "__name__", statement.module)


def test_source_hash_covers_every_inlined_module():
    paths = Path(fuzzytx.__path__[0]).rglob("*.py")
    inlined_modules = {module for path in paths for module in iter_inlined_modules(path)}
    assert "fuzzytx.core.kernels" in inlined_modules
    assert inlined_modules <= {f"fuzzytx.{name.replace('/', '.')}" for name in compiler._INLINED_MODULES}


def test_kernel_runs_without_numba_cache_interface(monkeypatch):
    monkeypatch.setattr(compiler, "_build_cache_class", lambda: importlib.import_module("numba.no_such_module"))
    assert compiler.kernel(lambda x: x + 1)(1) == 2


def test_compilation_listener_accepts_function_without_module():
    namespace = {}
    exec("def add_one(x): return x + 1", namespace)
    assert numba.njit(namespace["add_one"])(1) == 2
