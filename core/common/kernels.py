"""Kernels: numeric loops that numba compiles on first use, or that Python interprets where that takes less time.

Use `compile_kernel` in place of `numba.njit`. numba invalidates a cached function only when its own file changes, so
it would keep the old code of a function or constant from another file. Here each cache entry is named after a digest
of all the code and constants that the kernel reaches.

Both forms give identical results, provided that a kernel:
- takes transcendental functions from `math`, because numpy's round differently;
- uses `**` only with a literal integer exponent;
- does not rely on a record's field to cast a value, or do arithmetic on two booleans.
A kernel with the option `fastmath` is never interpreted.

An unsigned index spares the check for a negative one, which can keep a loop from being vectorised.
"""

import ast
import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property, partial, update_wrapper
from pathlib import Path
from time import thread_time
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, overload

import numba
import numpy as np

_DEFAULT_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "fastmath": False}
# Above these sizes, interpreting a job takes about as long as compiling its kernels.
_MAX_INTERPRETED_CELLS, MAX_INTERPRETED_TAGS = 60_000, 64
_MAX_INTERPRETED_ARRAY_SIZE = 200_000  # the same, for one call of one kernel
# The approximate time to compile a kernel: a constant, and a term for the bytecode of all that it calls.
_COMPILE_SECONDS, _COMPILE_SECONDS_PER_BYTE = 1.0, 2e-4

_is_small_job = ContextVar("is_small_job", default=False)


@overload
def compile_kernel[Function: Callable[..., Any]](function: Function, /) -> Function: ...
@overload
def compile_kernel[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]: ...
def compile_kernel(function: Any = None, /, **options: Any) -> Any:
    """Turn `function` into a `Kernel` with `options`. Python and other kernels call it with positional arguments."""
    return partial(Kernel, **options) if function is None else Kernel(function, **options)


@contextmanager
def interpret_small_job(tables: Sequence[np.ndarray]) -> Iterator[None]:
    """Interpret the kernels that are not compiled yet, if the job's input `tables` (rows, tags) are small.

    This suits a process that exits after the job. Other threads are unaffected, except those of `map_in_threads`.
    """
    cell_count, tag_count = sum(table.size for table in tables), max((table.shape[1] for table in tables), default=0)
    with _is_small_job.set(cell_count <= _MAX_INTERPRETED_CELLS and tag_count <= MAX_INTERPRETED_TAGS):
        yield


def create_dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    """Return `numba.njit(function, **options)`, without the disk cache if no directory for it is writable."""
    try:
        return numba.njit(function, **options)
    except RuntimeError:
        options["cache"] = False
        return numba.njit(function, **options)


class Kernel:
    """A function with a compiled and an interpreted form.

    `allocates=False` turns off reference counting, for the kernels that it calls too: they compile and run faster, but
    cannot create arrays. The other `options` are those of `numba.njit`, and also apply to the kernels that it calls.
    """

    __name__: str

    def __init__(self, function: FunctionType, allocates: bool = True, **options: Any) -> None:
        update_wrapper(self, function)
        self._function, self._options = function, _DEFAULT_OPTIONS | options | {"_nrt": allocates}
        self._inner_dispatchers: dict[str, Any] = {}

    def __call__(self, *arguments: Any) -> Any:
        if _is_small_job.get() and not self._options["fastmath"] and self._prefers_interpreter(arguments):
            return self.interpret(*arguments)
        return self._entry_point(*arguments)

    def interpret(self, *arguments: Any) -> Any:
        """Call the function with `arguments` in Python, and record the time that took."""
        start_time = thread_time()
        converted = [_convert_records(argument) for argument in arguments]
        with np.errstate(all="ignore"):
            result = self._interpreted_function(*converted)
        for argument, records in zip(arguments, converted, strict=True):
            if records is not argument:
                argument[:] = [tuple(vars(record).values()) for record in records]
        self._interpreted_seconds += thread_time() - start_time
        with suppress(OSError):
            if self._seconds_file:
                self._seconds_file.write_text(str(self._interpreted_seconds))
        return result

    def _prefers_interpreter(self, arguments: tuple[Any, ...]) -> bool:
        """Interpret until that has taken as long, over all runs, as compiling once would."""
        if self._has_cache_entry or self._entry_point.signatures:
            return False
        if any(array.size > _MAX_INTERPRETED_ARRAY_SIZE for array in arguments if isinstance(array, np.ndarray)):
            return False
        byte_count = sum(len(kernel._function.__code__.co_code) for kernel in self._reachable_kernels)
        return self._interpreted_seconds < _COMPILE_SECONDS + _COMPILE_SECONDS_PER_BYTE * byte_count

    @cached_property
    def _globals(self) -> dict[str, Any]:
        """The module-level values that the function reads."""
        namespace = self._function.__globals__
        return {name: namespace[name] for name in self._function.__code__.co_names if name in namespace}

    @cached_property
    def _reachable_kernels(self) -> list[Kernel]:
        callees = [value for value in self._globals.values() if isinstance(value, Kernel)]
        return list(dict.fromkeys([self, *(kernel for callee in callees for kernel in callee._reachable_kernels)]))

    @cached_property
    def _cache_name(self) -> str:
        digest = hashlib.sha256(f"{sys.version} {numba.__version__}".encode())
        for kernel in self._reachable_kernels:
            code = kernel._function.__code__
            options = {name: sorted(value) if type(value) is set else value for name, value in kernel._options.items()}
            digest.update(repr((code.co_name, code.co_code, code.co_names, code.co_consts, options)).encode())
            for value in kernel._globals.values():
                digest.update(pickle.dumps(value.__name__ if isinstance(value, Kernel | ModuleType) else value))
        return f"{self._function.__name__}_{digest.hexdigest()[:16]}"

    def _build_namespace(self, select_form: Callable[[Kernel], Any]) -> dict[str, Any]:
        """Return the function's globals, with `select_form(kernel)` in place of each kernel that it calls."""
        callees = {name: select_form(value) for name, value in self._globals.items() if isinstance(value, Kernel)}
        return self._function.__globals__ | callees

    def _create_dispatcher(self, options: dict[str, Any], **own_options: Any) -> Any:
        namespace = self._build_namespace(lambda callee: callee._get_inner_dispatcher(options))
        function = FunctionType(self._function.__code__, namespace)
        function.__qualname__ = self._cache_name  # numba names cache files and symbols after this
        return create_dispatcher(function, **options, **own_options)

    @cached_property
    def _entry_point(self) -> Any:
        return self._create_dispatcher(self._options, cache=True)

    def _get_inner_dispatcher(self, options: dict[str, Any]) -> Any:
        """Return the form that callers with `options` link. A wrapper for Python would double its compile time."""
        if (key := repr(options)) not in self._inner_dispatchers:
            self._inner_dispatchers[key] = self._create_dispatcher(options, no_cpython_wrapper=True)
        return self._inner_dispatchers[key]

    @cached_property
    def _interpreted_function(self) -> Callable[..., Any]:
        namespace = self._build_namespace(lambda callee: callee._interpreted_function)
        code = self._function.__code__
        tree = _PowerExpander().visit(ast.increment_lineno(ast.parse(inspect.getsource(code)), code.co_firstlineno - 1))
        tree.body[0].decorator_list = []
        exec(compile(ast.fix_missing_locations(tree), code.co_filename, "exec"), namespace)
        return namespace[code.co_name]

    @cached_property
    def _seconds_file(self) -> Path | None:
        directory = self._entry_point.stats.cache_path
        return Path(directory, f"{self._cache_name}.seconds") if directory else None

    @cached_property
    def _has_cache_entry(self) -> bool:
        return bool(self._seconds_file and any(self._seconds_file.parent.glob(f"*.{self._cache_name}-*.nbi")))

    @cached_property
    def _interpreted_seconds(self) -> float:
        with suppress(OSError, ValueError):
            return float(self._seconds_file.read_text()) if self._seconds_file else 0.0
        return 0.0


class _PowerExpander(ast.NodeTransformer):
    """Rewrites integer powers as the products that numba computes. Python's `pow` can differ in the last bit."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.BinOp(base, ast.Pow(), ast.Constant(int(exponent))) if exponent > 0:
                return self._expand_power(base, exponent)
        return node

    def _expand_power(self, base: ast.expr, exponent: int) -> ast.expr:
        if exponent == 1:
            return base
        first, again = ast.NamedExpr(ast.Name("_base", ast.Store()), base), ast.Name("_base", ast.Load())
        if exponent % 2:
            return ast.BinOp(first, ast.Mult(), self._expand_power(again, exponent - 1))
        return self._expand_power(ast.BinOp(first, ast.Mult(), again), exponent // 2)


class _Record(SimpleNamespace):
    """An element of a structured array. As in numba, a field is both an attribute and a subscript."""

    __getitem__, __setitem__ = object.__getattribute__, object.__setattr__


def _convert_records(argument: Any) -> Any:
    """Return a structured array as a list of `_Record`, and any other `argument` unchanged."""
    if not isinstance(argument, np.ndarray) or not (names := argument.dtype.names):
        return argument
    return [_Record(zip(names, record, strict=True)) for record in argument]
