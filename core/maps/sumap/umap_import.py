"""A private copy of umap-learn that compiles only the functions that SUMAP calls.

On import, umap-learn and pynndescent compile every function that declares a numba signature. That takes about a minute
on a new installation, and SUMAP calls few of them. Neither library has an option to defer it, importing a submodule
runs the package's `__init__`, and `NUMBA_DISABLE_JIT` applies to the whole process.

This module therefore imports the installed source files of both under other names, such as `_plantmap_umap`. Only
those modules receive `njit_on_first_use` in place of `numba.njit`, and their functions have separate entries in numba's
disk cache. `numba`, `umap` and `pynndescent` are not modified, whichever is imported first.
"""

import builtins
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from inspect import isfunction
from types import ModuleType
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from plantmap.core.common.kernels import create_dispatcher

_PRIVATE_PREFIX = "_plantmap_"
_PRIVATE_PACKAGES = ("umap", "pynndescent")
_LAYOUT_FUNCTION_NAME = "_optimize_layout_euclidean_single_epoch"
# umap-learn does not cache that function, because its serial and parallel variants would share one cache entry.
_LAYOUT_OPTIONS = {"cache": True, "nogil": True}
_HEAP_FUNCTION_NAME = "make_heap"  # pynndescent calls it on import, where Python can run it uncompiled


@cache
def import_umap() -> ModuleType:
    """Import and return the private copy of `umap.umap_`."""
    sys.meta_path.insert(0, _PrivateFinder())
    return import_module(f"{_PRIVATE_PREFIX}umap.umap_")


def njit_on_first_use(signature_or_function: Any = None, **options: Any) -> Any:
    """Act as `numba.njit` with `options`, but compile declared signatures on the first call.

    `signature_or_function` is a function, a signature, a list of signatures or None.
    """
    if isfunction(signature_or_function):
        return _create_dispatcher(signature_or_function, None, options)
    return partial(_create_dispatcher, signatures=signature_or_function, options=options)


def _create_dispatcher(function: Callable[..., Any], signatures: Any, options: dict[str, Any]) -> Any:
    # numba names cache files after `__qualname__`, and each file records the module to import when it is loaded.
    # A shared file would make the public umap import the private one, or the reverse.
    function.__qualname__ = _PRIVATE_PREFIX + function.__qualname__.removeprefix(_PRIVATE_PREFIX)
    if function.__name__ == _HEAP_FUNCTION_NAME:
        return register_jitable(function)
    # A map has too few rows to repay threads, whose loops take three times as long to compile.
    options = options | {"parallel": False}
    if function.__name__ == _LAYOUT_FUNCTION_NAME:
        options |= _LAYOUT_OPTIONS
        function.__qualname__ += "_without_gil"  # numba's cache key omits the options
    dispatcher = create_dispatcher(function, **options)
    if signatures is None or isfunction(dispatcher):  # a plain function if NUMBA_DISABLE_JIT is set
        return dispatcher
    compile_signature = dispatcher.compile

    @global_compiler_lock
    def compile_declared_signatures(_requested_signature: object) -> Callable[..., Any]:
        if not dispatcher.signatures:
            for signature in signatures if isinstance(signatures, list) else [signatures]:
                compile_signature(signature)
            dispatcher.disable_compile()
        return dispatcher

    dispatcher.compile = compile_declared_signatures
    return dispatcher


_numba_proxy = ModuleType("numba")
vars(_numba_proxy).update(njit=njit_on_first_use, __getattr__=partial(getattr, numba))


def _import_privately(
    name: str,
    globals: Mapping[str, object] | None = None,
    locals: Mapping[str, object] | None = None,
    fromlist: Sequence[str] = (),
    level: int = 0,
) -> ModuleType:
    """Act as `__import__` in private modules: return private copies, and `_numba_proxy` for `numba`."""
    if level == 0 and name.partition(".")[0] in _PRIVATE_PACKAGES:
        name = _PRIVATE_PREFIX + name
    module = builtins.__import__(name, globals, locals, fromlist, level)
    return _numba_proxy if module is numba else module


class _PrivateLoader(SourceFileLoader):
    """Executes a source file with `_import_privately` as its `__import__`."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import_privately}
        super().exec_module(module)


class _PrivateFinder:
    """Resolves the names of private modules to the installed source files, and ignores all other names."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith(tuple(_PRIVATE_PREFIX + package for package in _PRIVATE_PACKAGES)):
            return None
        public_spec = PathFinder.find_spec(name.removeprefix(_PRIVATE_PREFIX), path)
        if public_spec is None or public_spec.origin is None:
            return None
        return spec_from_file_location(name, public_spec.origin, loader=_PrivateLoader(name, public_spec.origin))
