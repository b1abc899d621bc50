"""One thread for BLAS, on the client and on every worker."""

import functools
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController


@functools.lru_cache(1)
def _libraries(n_modules: int) -> ThreadpoolController:
    """Finding them is slow, and only an import can add one."""
    return ThreadpoolController()


def _limit() -> AbstractContextManager[Any]:
    return _libraries(len(sys.modules)).limit(limits=1, user_api="blas")


class _SerialBlas:
    """Holds BLAS to one thread while any call is under way.

    Dask's threads already fill the cores, and a result must not depend on how many there are.

    OpenBLAS has one limit for the process, and threadpoolctl lets only the thread that set it lift
    it. The first call to start need not be the last to end, so a keeper thread does both. Other
    libraries have a limit for each thread, which each call sets for itself.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls = 0

    @contextmanager
    def _shared(self) -> Iterator[None]:
        with self._lock:
            if not self._calls:
                self._keeper, self._held = ThreadPoolExecutor(1), ExitStack()
                self._keeper.submit(lambda: self._held.enter_context(_limit())).result()
            self._calls += 1
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                if not self._calls:
                    self._keeper.submit(self._held.close)
                    self._keeper.shutdown()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._shared(), _limit():
            yield


serial_blas = _SerialBlas()
