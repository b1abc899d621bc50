"""Kernel hypothesis tests that stream chunked data through Dask.

Names are imported on first use, so that ``import dkt`` and ``dkt --help`` are instant.
"""

import importlib
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from dkt.errors import InputError as InputError
from dkt.version import __version__ as __version__

if TYPE_CHECKING:
    from dkt.public import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return importlib.import_module("dkt.datasets")
    # "from dkt import cli" also asks here first, and must not load everything.
    if name == "__all__" or not (name.startswith("_") or find_spec(f"dkt.{name}")):
        public = importlib.import_module("dkt.public")
        if name == "__all__" or name in public.__all__:
            return getattr(public, name)
    raise AttributeError(f"module 'dkt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "datasets", "__version__"]
