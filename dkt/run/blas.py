"""One thread for BLAS, on the client and on every worker."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import ThreadpoolController


class _SerialBlas:
    """Holds BLAS to one thread while any call is under way.

    Dask's threads already fill the cores, and a result must not depend on how many there are.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls = 0

    @functools.cached_property
    def _controller(self) -> ThreadpoolController:
        return ThreadpoolController()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._calls:
                self._limit = self._controller.limit(limits=1, user_api="blas")
            self._calls += 1
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                if not self._calls:
                    self._limit.restore_original_limits()


serial_blas = _SerialBlas()
