"""Turn what goes wrong in a reader into an error that names the place and holds no secret."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from importlib.util import find_spec
from typing import Any, TypeVar

from dkt.errors import InputError

T = TypeVar("T")

PAUSES = (0.2, 1.0, 3.0)
"""The seconds to wait before each further try at a remote store."""

_LASTING = (FileNotFoundError, PermissionError, ValueError, TypeError, KeyError, ImportError)
_USER = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s'\"]*")


class ReadError(InputError):
    """A reader failed. The message quotes it, and so may quote what it was reading."""


class Secrets:
    """The text that no message may hold. Its repr shows none of it."""

    def __init__(self, *options: Mapping[str, Any] | None) -> None:
        self._words = sorted({word for word in _words(options) if len(word) > 3}, key=len)[::-1]

    def hide(self, text: str) -> str:
        for word in self._words:
            text = text.replace(word, "***")
        return redact(text)


def _words(value: Any, secret: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            named = re.search("key|secret|token|pass|auth|cred|header|string|sas", str(key), re.I)
            yield from _words(item, secret or bool(named))
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _words(item, secret)
    elif secret and isinstance(value, str):
        yield value


def redact(text: str) -> str:
    """Take the user, password and query out of each URL in ``text``."""
    return _QUERY.sub(r"\1", _USER.sub("", text))


def attempt(
    read: Callable[[], T],
    where: str,
    secrets: Secrets | None = None,
    *,
    remote: bool = False,
    allowed: bool = False,
    remedy: str = "Check that it is whole and can be reached, or write it again.",
) -> T:
    """Call ``read``, trying again if a remote store fails in a way that may pass.

    A lack of permission may pass if the store has ``allowed`` an earlier read.
    """
    for pause in (*PAUSES, None) if remote else (None,):
        try:
            return read()
        except (InputError, MemoryError):
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            passing = allowed and isinstance(error, PermissionError)
            if pause is None or (isinstance(error, _LASTING) and not passing):
                break
            time.sleep(pause)
    # Raised out here, the error has no chained cause, whose text could hold a credential.
    raise ReadError(f"Cannot read {where} ({(secrets or Secrets()).hide(cause)[:300]}). {remedy}")


def require(module: str, extra: str, why: str) -> None:
    if find_spec(module) is None:
        raise InputError(
            f"{why}, which needs {module}. In dkt's source folder, run: pip install '.[{extra}]'"
        )
