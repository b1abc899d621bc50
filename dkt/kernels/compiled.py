"""The package's one place for numba's options and its disk cache.

Three of numba's private names are used: ``FunctionIdentity._unique_ids``, a dispatcher's ``_cache``
and that cache's ``_cache_file``. tests/kernels/test_compiled.py fails if any stops working.
"""

import contextlib
import functools
import hashlib
import itertools
import os
import pickle
import secrets
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.bytecode import FunctionIdentity
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

_njit: Any = numba.njit  # its stubs know only the documented options

# Compiled routines allocate nothing. That lets them go without reference counts, which are
# atomic and would make threads fight over the arrays they share.
OPTIONS: Any = {"nogil": True, "error_model": "numpy", "_nrt": False}


def _number_symbols_apart() -> None:
    """Keep this process's symbols distinct from those in code that any other has cached.

    numba names a symbol by its function's qualified name, its argument types and a counter that
    starts at 1 in every process. So two closures of one function, compiled in two processes, can
    get one name, and a third process that loads both runs whichever came first in place of each.
    """
    identity: Any = FunctionIdentity
    identity._unique_ids = itertools.count(next(identity._unique_ids) + secrets.randbits(63))


_number_symbols_apart()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_number_symbols_apart)


def _build_digest() -> bytes | None:
    """Of all that machine code can depend on, or None if the source cannot be read.

    A routine takes in code and constants from other modules, so every one of them counts.
    """
    package = Path(__file__).parents[1]
    versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    digest = hashlib.sha256(repr(versions).encode())
    try:
        for path in [Path(__file__), *sorted(package.rglob("[!.]*.py"))]:
            digest.update(path.read_bytes())
    except OSError:
        return None
    return digest.digest()


_BUILD = _build_digest()


class _CacheFiles:
    """One self-checking file for each signature of a routine.

    numba's own index is shared by a routine's signatures, so processes that compile at once can
    swap them, and it is written apart from the code, so a failed write can vouch for old code.
    Here a file that is stale, cut short or damaged fails one check, and is a miss.
    """

    def __init__(self, stem: Path, build: bytes) -> None:
        self._stem, self._build = stem, build

    def _path(self, key: Any) -> Path:
        signature, processor = key[:2]
        name = hashlib.sha256(repr((signature, processor, sys.version)).encode()).hexdigest()
        return Path(f"{self._stem}.{name[:16]}.dktc")

    def _seal(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._build + payload).digest()

    def load(self, key: Any) -> Any:
        try:
            data = self._path(key).read_bytes()
        except OSError:
            return None
        if data[:32] != self._seal(data[32:]):
            return None
        stored_key, code = pickle.loads(data[32:])
        return code if stored_key == key else None

    def save(self, key: Any, code: Any) -> None:
        if _build_digest() != self._build:
            return  # the source was changed under this process, which may hold some of each
        payload, path = dumps((key, code)), self._path(key)
        draft = path.with_suffix(f".{secrets.token_hex(8)}")
        try:
            draft.write_bytes(self._seal(payload) + payload)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any], build: bytes) -> None:
        super().__init__(function)
        stem = Path(self.cache_path, f"{function.__module__}.{function.__name__}")
        self._cache_file = _CacheFiles(stem, build)

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs only the next compilation
            super().save_overload(sig, data)


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a routine that Python calls, and cache it where something is writable."""
    dispatcher: Any = _njit(no_cfunc_wrapper=True, **OPTIONS)(function)
    if _BUILD is not None:
        with contextlib.suppress(RuntimeError):
            dispatcher._cache = _Cache(function, _BUILD)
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
