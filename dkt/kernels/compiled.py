"""The package's one place for numba's options and its disk cache."""

import contextlib
import functools
import hashlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

_njit: Any = numba.njit  # its stubs know only the documented options

# Compiled routines allocate nothing. That lets them go without reference counts, which are
# atomic and would make threads fight over the arrays they share.
OPTIONS: Any = {"nogil": True, "error_model": "numpy", "_nrt": False}


@functools.cache
def _sources(module: str) -> dict[str, bytes]:
    """The source of a module that holds compiled code, and of all such that it draws on."""
    source = Path(str(sys.modules[module].__file__)).read_bytes()
    if b"kernels.compiled" not in source:
        return {}
    found = {module: source}
    for name in re.findall(rb"^from (dkt\.\S+) import", source, re.MULTILINE):
        found |= _sources(name.decode())
    return found


class _Cache(FunctionCache):
    """numba's cache, made safe for a cluster and across upgrades.

    The stock cache numbers the signatures of a function in one index, so processes that compile
    different signatures at once can swap them; here each has its own. It also notices a change
    only in the function's own file, and not in those that it calls.
    """

    def _select(self, signature: Any, codegen: Any) -> None:
        key = hashlib.sha256(repr((signature, codegen.magic_tuple())).encode()).hexdigest()
        name = f"{self._impl.filename_base}.{key[:16]}"
        owners = [
            self._py_func,
            *(t.instance_class for t in signature if hasattr(t, "instance_class")),
        ]
        stamp = hashlib.sha256(repr([_sources(o.__module__) for o in owners]).encode()).hexdigest()
        self._cache_file = IndexDataCacheFile(self._cache_path, name, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        self._select(sig, target_context.codegen())
        return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        self._select(sig, data.codegen)
        with contextlib.suppress(OSError):  # a full disk costs only the next compilation
            super().save_overload(sig, data)


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a routine that Python calls, and cache it where something is writable."""
    dispatcher: Any = _njit(no_cfunc_wrapper=True, **OPTIONS)(function)
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _Cache(function)
    return dispatcher


def inner(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a routine that only compiled code calls."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return _njit(**wrappers, **OPTIONS, **options)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Like `inner`, for a routine so short that a call would cost more than its body."""
    return inner(function, forceinline=True)


def polymorphic(interface: Callable[..., Any]) -> Any:
    """Let compiled code choose an implementation by the named tuple it passes first.

    Only the implementations that a caller meets are compiled. Add one with
    ``@interface.register(TupleClass)``.
    """
    implementations: dict[type, Callable[..., Any]] = {}

    @functools.wraps(interface)
    def choose(first: Any, *_: Any) -> Callable[..., Any]:
        return implementations[first.instance_class]

    def register(kind: type) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        return lambda function: implementations.setdefault(kind, function)

    numba.extending.overload(interface, jit_options=OPTIONS, strict=False)(choose)
    interface.register = register  # type: ignore[attr-defined]
    return interface
